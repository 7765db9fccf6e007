package storetest_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/store/memstore"
	"github.com/idem/idem/store/storetest"
)

// faulty is a sound store with one mistake in its Finish.
type faulty struct {
	idem.Store
	spoil func(idem.Store, *idem.Finish)
}

func (f faulty) Finish(ctx context.Context, finish idem.Finish) error {
	f.spoil(f.Store, &finish)
	return f.Store.Finish(ctx, finish)
}

// mistakes are listed under the test of the suite that must find them.
var mistakes = map[string]func(idem.Store, *idem.Finish){
	"only_the_owner_writes": func(store idem.Store, finish *idem.Finish) {
		record, _ := store.Get(context.Background(), finish.ID)
		finish.Owner = record.Owner
	},
	"a_claim_that_arrives_after_its_release_does_not_stick": func(_ idem.Store, finish *idem.Finish) {
		if finish.State == idem.Absent {
			finish.Keep = 0
		}
	},
	"ids_and_contents_are_kept_byte_for_byte": func(_ idem.Store, finish *idem.Finish) {
		finish.Result = []byte(strings.ToValidUTF8(string(finish.Result), "?"))
	},
}

const mistakeVariable = "STORETEST_MISTAKE"

// The suite has to fail, so each run of it is in a process of its own.
func TestSuiteFindsAMistake(t *testing.T) {
	if spoil := mistakes[os.Getenv(mistakeVariable)]; spoil != nil {
		storetest.Run(t, func(t *testing.T) (a, b idem.Store) {
			store := memstore.New(memstore.Options{})
			t.Cleanup(func() { _ = store.Close() })
			return faulty{store, spoil}, faulty{store, spoil}
		})
		return
	}
	for name := range mistakes {
		test := t.Name() + "/" + name
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+test)
		child.Env = append(os.Environ(), mistakeVariable+"="+name)
		output, _ := child.CombinedOutput()
		if !strings.Contains(string(output), "--- FAIL: "+test) {
			t.Errorf("%s did not fail:\n%s", name, output)
		}
	}
}
