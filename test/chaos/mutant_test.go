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

// mutant is a broken build of idem, in which one piece of a source file is replaced.
// Its workload must find that the given promise is broken, which shows that the check can fail.
type mutant struct {
	name           string
	file, old, new string
	breaks         promise
	on             backend
	run            func(*trial) verdict
}

var mutants = []mutant{
	{
		"a lapsed lease is taken over under hold", "decide.go",
		"case req.Recover != nil:", "case record.State == Running:\nreturn rerunWork, nil\ncase req.Recover != nil:",
		noGuess, redis, runGateways,
	},
	{
		"a lost reply frees the key", "settle.go",
		"{WorkUncertain}, then: leaveUnknownAndWait", "{WorkUncertain}, then: freeKey",
		oneRun, redis, runGateways,
	},
	{
		"the response is sent before its result is stored", "lease.go",
		"end := r.endingFor(how, result)", "end := r.endingFor(how, result)\nif end.State == Done {\nr.writeLater(end)\nreturn nil\n}",
		oneAnswer, redis, runGateways,
	},
	{"the caller is not checked", "decide.go", "case !m.belongsTo(req, id):", "case false:", noMixUp, redis, runGateways},
	{"the fingerprint is not checked", "decide.go", "case !m.asksTheSameAs(req):", "case false:", noMixUp, redis, runGateways},
	{
		"a failed commit counts as done", "ledger.go",
		"r.rolledBack = r.transaction.Commit(result)", "_ = r.transaction.Commit(result)",
		exactlyOnce, postgres, runTransactions,
	},
	{
		"a release forgets the finished steps", "resolve.go",
		"stored.fields.reopened = how", "stored.fields.reopened, stored.fields.origin = how, Owner{}",
		stepsOnce, postgres, runSteps,
	},
	{
		"the attempt after a recover hook gets new child keys", "claim.go",
		"case rerun:", "case !rerun && stored.fields.reopened == notReopened:\n*from = inheritance{standing: released, attempt: 1}\ncase rerun:",
		oneChildKey, postgres, runSteps,
	},
	{
		"a rerun waits for the lease and not for the timeout", "info.go",
		"if deadline.After(info.StoppedBy) {", "if false {",
		attemptsTakeTurns, redis, runRerun,
	},
	{
		"a route's lock lapses with its lease", "lock/policy.go",
		"return p.Lease + p.Grace", "return p.Lease",
		oneHolder, redis, runRouteLocks,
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
