//go:build unix

package chaos_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

// mutant is idem with one piece of a source file replaced, and the promise that it must be seen to break.
type mutant struct {
	name           string
	file, old, new string
	breaks         promise
	on             backend
	run            func(*trial) verdict
}

var mutants = []mutant{
	{
		"a lapsed lease is taken over under hold", "begin.go",
		"if a.policy.OnFailure == Rerun {\n\t\treturn a.claim(", "if a.record.State == Running {\n\t\treturn a.claim(",
		noGuess, redis, runGateways,
	},
	{
		"a lost reply frees the key", "run.go",
		"r.settle(Finish{State: Unknown, Linger: linger, Keep: r.keepUnknown})", "r.settle(Finish{State: Absent})",
		oneRun, redis, runGateways,
	},
	{
		"the response is sent before its result is stored", "run.go",
		"return r.settle(Finish{State: Done, Result: result, Keep: r.retention})",
		"if !r.settled.Swap(true) {\nr.writeLater(Finish{State: Done, Result: result, Keep: r.retention})\n}\nreturn nil",
		oneAnswer, redis, runGateways,
	},
	{"the caller is not checked", "meta.go", "case !bytes.Equal(storedCaller, caller):", "case len(storedCaller)+len(caller) == 0:", noMixUp, redis, runGateways},
	{
		"the fingerprint is not checked", "meta.go",
		"case !bytes.Equal(storedFingerprint, fingerprint):", "case len(storedFingerprint) != len(fingerprint):",
		noMixUp, redis, runGateways,
	},
	{
		"a failed commit counts as done", "ledger.go",
		"r.rare.rolledBack = r.rare.transaction.Commit(finish.Result)", "_ = r.rare.transaction.Commit(finish.Result)",
		exactlyOnce, postgres, runTransactions,
	},
}

// patch returns the file's path and its changed text.
func (m mutant) patch(t *testing.T) (path, text string) {
	t.Helper()
	path = testkit.Must(filepath.Abs(filepath.Join(root, m.file)))
	text = string(testkit.Must(os.ReadFile(path)))
	if n := strings.Count(text, m.old); n != 1 {
		t.Fatalf("the patch %q no longer applies: %s has %q %d times. Fit the patch to the source.", m.name, m.file, m.old, n)
	}
	return path, strings.Replace(text, m.old, m.new, 1)
}

func (m mutant) programs(t *testing.T) programs {
	t.Helper()
	path, text := m.patch(t)
	dir := t.TempDir()
	patched, overlay := filepath.Join(dir, "patched.go"), filepath.Join(dir, "overlay.json")
	testkit.Check(os.WriteFile(patched, []byte(text), 0o600))
	testkit.Check(os.WriteFile(overlay, testkit.Must(json.Marshal(map[string]map[string]string{"Replace": {path: patched}})), 0o600))
	return buildPrograms(t, "-overlay", overlay)
}

func TestMutantsStillApply(t *testing.T) {
	for _, m := range mutants {
		m.patch(t)
	}
}

func TestMutantsAreCaught(t *testing.T) {
	if *size == 0 {
		t.Skip("each mutant is a build of its own, so they are in the long run")
	}
	// A fault must hit the right moment, so one round can miss.
	const maxRounds = 10
	fmt.Printf("chaos: mutants, with -chaos.seed=%d\n", *seed)
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			store, programs, found := m.on.start(t), m.programs(t), verdict{}
			for round := 1; round <= maxRounds && !t.Failed(); round++ {
				t.Run(strconv.Itoa(round), func(t *testing.T) { found = m.run(newTrial(t, store, programs, quota{operations: 3000})) })
				if b, caught := found[m.breaks.name]; caught {
					fmt.Printf("%s: caught in round %d, breaking %q for %d keys: %s\n", m.name, round, m.breaks.name, b.keys, b.how)
					return
				}
			}
			t.Errorf("%q was not seen to be broken", m.breaks.name)
		})
	}
}
