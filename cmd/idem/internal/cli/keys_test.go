package cli_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/idem/idem"
	"github.com/idem/idem/cmd/idem/internal/cli"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/internal/testkit"
)

// adminAPI is the admin API of an engine, for idem keys to call.
type adminAPI struct {
	*testing.T
	engine *idem.Engine
	url    string
}

func newAdminAPI(t *testing.T) adminAPI {
	t.Helper()
	engine := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{}).Engine
	server := httptest.NewServer(testkit.Must(idemadmin.New(engine, idemadmin.Options{})))
	t.Cleanup(server.Close)
	return adminAPI{t, engine, server.URL}
}

// keys runs idem keys, and returns what it printed on both outputs.
func (a adminAPI) keys(line, stdin string) (status int, printed string) {
	var out strings.Builder
	status = cli.Run(a.Context(), cli.Process{Args: strings.Fields("keys " + line + " --admin " + a.url), Stdin: strings.NewReader(stdin), Stdout: &out, Stderr: &out})
	return status, out.String()
}

// lose leaves an unknown record, and returns its id.
func (a adminAPI) lose(key string, labels ...idem.Label) string {
	_, _ = idem.Do(a.Context(), a.engine, idem.Call{Op: "charge", Key: key, Labels: labels}, func(context.Context) (string, error) {
		return "", idem.Uncertain(errors.New("lost"))
	})
	return a.idOf(key)
}

func (a adminAPI) idOf(key string) string {
	var record idemadmin.Record
	_, line := a.keys("list --json --key "+key, "")
	testkit.Check(json.Unmarshal([]byte(line), &record))
	return record.ID
}

func TestKeysListForAPipeMatchesOnlyTheNamedLabel(t *testing.T) {
	api := newAdminAPI(t)
	order := api.lose("a", idem.Label{Name: "order", Value: "1001"})
	customer := api.lose("b", idem.Label{Name: "customer", Value: "1001"})
	api.lose("c", idem.Label{Name: "note", Value: "order=1001"})
	if _, printed := api.keys("list --json --label order=1001", ""); strings.Count(printed, "\n") != 1 || !strings.Contains(printed, order) {
		t.Errorf("order=1001 lists %s", printed)
	}
	if _, printed := api.keys("list --label 1001", ""); !strings.Contains(printed, order) || !strings.Contains(printed, customer) {
		t.Errorf("a search of every label lists %s", printed)
	}
	for line, want := range map[string]string{
		"list --json --label 1001":                      "NAME=VALUE",
		"list --json --label order=":                    "NAME=VALUE",
		"list --label order=1001 --label customer=1001": "only once",
	} {
		if status, printed := api.keys(line, ""); status != 2 || !strings.Contains(printed, want) {
			t.Errorf("%s: status %d with %s", line, status, printed)
		}
	}
}

func TestKeysReadsIDsAsPeopleWriteThem(t *testing.T) {
	api := newAdminAPI(t)
	a, b := api.lose("a"), api.lose("b")
	fill := strings.NewReplacer("$a", a, "$b", b, "$A", strings.ToUpper(a)).Replace
	_, table := api.keys("list", "")
	const release = "release - --force --dry-run"
	_, want := api.keys(release, a+"\n"+b)
	for _, input := range []string{
		"$a $b", "$a, $b,", "\uFEFF$A\r\n\r\n$a\r\n $b\u00a0", "- $a\n• $b", "1. $a\n2) '$b'", "[\n \"$a\",\n \"$b\"\n]", "ID\n$a\n$b",
		"note,id\n\"late, unpaid\",$a\n,$b", "key\tId\r\n$b\t$a\r\nk\t$b\r\n", table,
		testkit.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(a + "\r\n" + b)),
	} {
		status, got := api.keys(release, fill(input))
		if status != 0 || len(got) != len(want) || !strings.Contains(got, "would release  "+a) || !strings.Contains(got, "would release  "+b) {
			t.Errorf("%q: status %d with %s", input, status, got)
		}
	}
	for input, want := range map[string]string{
		"$a\n# $b": "line 2", "$a\n$b keep": "line 2", "1001": "--label NAME=VALUE", "id,note\n$a,x\n,$b": "line 3", "id\n": "names no record",
	} {
		if status, got := api.keys("release - --force", fill(input)); status != 1 || !strings.Contains(got, want) {
			t.Errorf("%q: status %d with %s", input, status, got)
		}
	}
	if _, after := api.keys("list", ""); !strings.Contains(after, a) || !strings.Contains(after, b) {
		t.Errorf("a refused list has changed records:\n%s", after)
	}
}

func TestKeysShowsFinishedSteps(t *testing.T) {
	api := newAdminAPI(t)
	_, _ = idem.Do(t.Context(), api.engine, idem.Call{Op: "pay", Key: "k"}, func(ctx context.Context) (string, error) {
		testkit.Must(idem.Step(ctx, "reserve", func(context.Context) (int, error) { return 100, nil }))
		return "", errors.New("the bank is down")
	})
	for line, want := range map[string]string{
		"list --state unknown":  `call pay \(finished steps: 1\)`,
		"show " + api.idOf("k"): `finished step +reserve at \d{4}-.*Z\nif released .* do not run again`,
	} {
		if _, printed := api.keys(line, ""); !regexp.MustCompile(want).MatchString(printed) {
			t.Errorf("%s prints:\n%s", line, printed)
		}
	}
}
