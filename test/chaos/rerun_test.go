//go:build unix

package chaos_test

import (
	"fmt"
	"net/http"
	"slices"
	"time"
)

func testRerun(t *trial) {
	t.wantKept(runRerun(t))
	t.expect(fresh, replayed, declined, failed, outcomeUnknown, laterAttempt)
}

// laterAttempt is counted for each run that took an unknown record over.
const laterAttempt = "run with an attempt above 1"

// runRerun sends requests through three gateways that have on_failure set to rerun.
func runRerun(t *trial) verdict {
	how := gatewayHabits
	how.mustFinish = true
	// Only work that outlasts its lease can be overlapped by an early takeover.
	how.slowWork = []time.Duration{runTimeout * 5 / 4}
	c := startGateways(t, how, "--on-failure", "rerun")
	t.drive(httpClients, c.useNewKey)
	c.settle(c.stories)
	c.noteStoreFailures()
	for _, r := range c.allRuns() {
		if r.attempt > 1 {
			t.outcomes.add(laterAttempt, 1)
		}
	}
	return c.judge(attemptsTakeTurns, attemptsRise, resultIsFinal, noMixUp)
}

var (
	attemptsTakeTurns = promise{"attempts do not overlap", attemptsOverlapped}
	attemptsRise      = promise{"attempt numbers rise", attemptDidNotRise}
	resultIsFinal     = promise{"a stored result is final", resultWasNotFinal}
)

// attemptsOverlapped goes by attempt numbers and not by the order of arrival, because a fault can deliver an earlier attempt late.
func attemptsOverlapped(s *story) string {
	for earlier, later := range pairs(s.runs) {
		inOrder := earlier.attempt < later.attempt || earlier.attempt == later.attempt && earlier.at <= later.at
		if inOrder && later.at < earlier.protectedUntil() {
			return fmt.Sprintf("request %s ran while request %s was running within its timeout", later.request, earlier.request)
		}
	}
	return ""
}

func attemptDidNotRise(s *story) string {
	// A first attempt that fails frees the key, so the attempt after it is a first attempt too.
	mayHaveFreedKey := func(r run) bool { return r.attempt == 1 && r.status == http.StatusInternalServerError }
	for a, b := range pairs(s.runs) {
		if a.attempt == b.attempt && !mayHaveFreedKey(a) && !mayHaveFreedKey(b) {
			return fmt.Sprintf("two runs were attempt %d", a.attempt)
		}
		if a.at < b.sent && b.attempt <= a.attempt && !mayHaveFreedKey(a) {
			return fmt.Sprintf("attempt %d came after attempt %d", b.attempt, a.attempt)
		}
	}
	return ""
}

func resultWasNotFinal(s *story) string {
	for _, first := range s.requests {
		if !s.showsStoredResult(first) {
			continue
		}
		winner := slices.IndexFunc(s.runs, func(r run) bool { return r.answer == first.answer })
		for _, r := range s.runs {
			if r.sent > first.returned || winner >= 0 && r.attempt > s.runs[winner].attempt {
				return "the work ran again after its result was stored"
			}
		}
		if how := contradicts(s, first, s.showsStoredResult); how != "" {
			return how
		}
	}
	return ""
}
