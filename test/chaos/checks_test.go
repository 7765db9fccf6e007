//go:build unix

package chaos_test

import (
	"net/http"
	"testing"
	"time"
)

// A check that accepts everything would pass every trial, and one that is too strict would fail on a slow machine.
// So each check gets stories that keep its promise, and stories that break it.
func TestChecksTellRightFromWrong(t *testing.T) {
	const ms = time.Millisecond
	// ran is a run that is both the nth attempt at its key and the nth holder of its lock.
	ran := func(n int64, sent, at, takes time.Duration) run {
		return run{attempt: n, token: n, sent: sent, at: at, takes: takes, status: http.StatusCreated}
	}
	runs := func(runs ...run) *story { return &story{runs: runs} }
	afterTheEnd := runs(ran(1, 0, ms, 5*ms), ran(2, 0, 10*ms, 0))
	afterTheTimeout := runs(ran(1, 0, ms, time.Hour), ran(2, 0, runTimeout, 0))
	deliveredLate := runs(ran(2, 0, runTimeout, time.Second), ran(1, 0, runTimeout+ms, 0))
	afterTheLease := runs(ran(1, 0, ms, time.Hour), ran(2, 0, lease, 0))
	repeated := runs(ran(2, 0, ms, 0), ran(2, 0, 2*ms, 0))
	fallen := runs(ran(3, 0, ms, 0), ran(2, 2*ms, 3*ms, 0))
	freed := runs(run{attempt: 1, status: http.StatusInternalServerError}, ran(1, ms, 2*ms, 0))

	replay := func(answer string) request { return request{outcome: replayed, answer: answer, returned: time.Second} }
	answered := func(attempts []run, requests ...request) *story { return &story{runs: attempts, requests: requests} }
	first, second := run{attempt: 1, answer: "a"}, run{attempt: 2, answer: "b"}

	type lists = map[string][]string
	rows, oneKey := lists{"reserve": {"r"}, "confirm": {"r/c"}}, []string{"k", "k"}
	paid := func(steps stepHistory, requests ...request) *story { return &story{steps: steps, requests: requests} }
	paidOnce := paid(stepHistory{rows, lists{"wire": {"w", "w"}}, oneKey}, replay("r/c"))

	for _, c := range []struct {
		promise      promise
		kept, broken []*story
	}{
		{attemptsTakeTurns, []*story{afterTheEnd, afterTheTimeout, deliveredLate}, []*story{afterTheLease}},
		{oneHolder, []*story{afterTheEnd, afterTheTimeout, deliveredLate}, []*story{afterTheLease}},
		{attemptsRise, []*story{afterTheEnd, deliveredLate, freed}, []*story{repeated, fallen}},
		{tokensRise, []*story{afterTheEnd, deliveredLate}, []*story{repeated, fallen}},
		{resultIsFinal, []*story{answered([]run{first, second}, replay("b"), replay("b"))}, []*story{
			answered([]run{first, second}, replay("a")),
			answered([]run{first, {attempt: 1, sent: time.Minute}}, replay("a")),
			answered([]run{first}, replay("a"), replay("c")),
		}},
		{stepsOnce, []*story{paidOnce}, []*story{
			paid(stepHistory{rows: lists{"reserve": {"r", "s"}}}),
			paid(stepHistory{results: lists{"wire": {"w", "x"}}}),
		}},
		{oneChildKey, []*story{paidOnce}, []*story{paid(stepHistory{childKeys: []string{"k", "l"}})}},
		{reachesItsEnd, []*story{paidOnce}, []*story{
			paid(stepHistory{rows: lists{"reserve": {"r"}}, childKeys: oneKey}),
			paid(stepHistory{rows: rows}),
			paid(stepHistory{rows: rows, childKeys: oneKey}, replay("an error")),
		}},
	} {
		for _, s := range c.kept {
			if how := c.promise.broken(s); how != "" {
				t.Errorf("%q was taken for broken, because %s:\n%v", c.promise.name, how, s)
			}
		}
		for _, s := range c.broken {
			if c.promise.broken(s) == "" {
				t.Errorf("%q was taken for kept:\n%v", c.promise.name, s)
			}
		}
	}
}
