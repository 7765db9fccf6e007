package idemsql_test

import (
	"strings"
	"testing"

	"github.com/idem/idem/idemsql"
)

func TestStatesThatMakeNoSenseAreRefused(t *testing.T) {
	for want, transitions := range map[string][]idemsql.Transition{
		"needs an initial state and transitions": nil,
		"to itself":                              {{"new", "new"}},
		"there twice":                            {{"new", "paid"}, {"new", "paid"}},
		`to "piad": is it misspelt`:              {{"new", "paid"}, {"piad", "sent"}},
		"1 to 255 bytes":                         {{"new", ""}},
	} {
		if _, err := (idemsql.Table[int]{}).Machine("state", idemsql.States{Initial: "new", Transitions: transitions}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestNamesStayTextInTheDiagram(t *testing.T) {
	got := idemsql.States{Initial: "state", Transitions: []idemsql.Transition{{"state", "on hold\"\n<b>"}}}.Mermaid()
	const want = `stateDiagram-v2
    state "state" as s0
    state "on hold#34;#10;#60;b#62;" as s1
    [*] --> s0
    s0 --> s1
    s1 --> [*]
`
	if got != want {
		t.Errorf("got\n%s", got)
	}
}
