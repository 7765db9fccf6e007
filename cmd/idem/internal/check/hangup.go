package check

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	retries    = 5
	leastPause = 100 * time.Millisecond

	remedyHangUp = "Let the work and the storing of its result outlive the connection, and free a key only when all of its work was rolled back."
	remedyLook   = "See in the API's own data how often the work was done. " + remedyHangUp
)

// hangUp is the probe that gives up a request halfway through its work, and then retries it.
func (s *session) hangUp(ctx context.Context) Result {
	before := s.send(ctx, s.caller.withFreshKey())
	if !before.accepted {
		return notAccepted("A request with a fresh key", before)
	}
	r := s.caller.withFreshKey()
	abandoned := s.exchange(ctx, r, timing{hangUpAfter: max(s.baseline.work/2, time.Microsecond)})
	retry := s.retry(ctx, r)
	const subject = "The retry after a hang-up got "

	if !s.baseline.showsRun(abandoned) {
		abandoned = response{}
	}
	found, got := s.compare(abandoned, retry)
	switch {
	case found == sameRun:
		return pass(subject + got)
	case found == newRun:
		return fail(subject+got+", so it ran again", remedyHangUp)
	case found == refusal && abandoned.accepted && s.baseline.refuses:
		return pass(subject + got + ", and the first had succeeded")
	case !retry.accepted:
		return cannotTell(subject+got, remedyLook)
	case abandoned.accepted || len(s.baseline.marks) == 0:
		return cannotTell(subject+got, remedyUnclear)
	}
	after := s.send(ctx, s.caller.withFreshKey())
	if gap := s.skippedNumber(before, retry, after); gap != "" {
		// A gap does not prove a second run: a rollback or someone else's request also uses up a number.
		return cannotTell(subject+gap+", so the work may have been done twice", remedyLook)
	}
	return cannotTell(subject+retry.summary+" with no sign of a replay, and the first gave no result to compare", remedyLook)
}

// retry sends the request again, after a pause in which the abandoned request can end.
// While the API refuses the key, which may still be in use, it tries again after longer pauses.
func (s *session) retry(ctx context.Context, r request) (answer response) {
	for attempt := range retries {
		pause(ctx, min(s.baseline.work+leastPause<<attempt, s.endpoint.timeout))
		answer = s.send(ctx, r)
		if !answer.refused() || answer.replayed() || s.baseline.refuses {
			break
		}
	}
	return answer
}

// skippedNumber looks for a counter of runs, such as an id, that rose by two across the hang-up and by one after it.
// It returns the evidence, or "" if there is no such counter.
func (s *session) skippedNumber(before, retry, after response) string {
	for _, path := range s.baseline.marks {
		if rise(before.members[path], retry.members[path]) == 2 && rise(retry.members[path], after.members[path]) == 1 {
			return fmt.Sprintf("%s, two after the previous run's %s", s.quote(retry.members[path]), s.quote(before.members[path]))
		}
	}
	return ""
}

// rise returns the difference between the numbers at the end of two values, such as 2 for ch_7 and ch_9.
// It returns 0 if the values have different prefixes or do not end in numbers.
func rise(from, to member) int64 {
	prefix := strings.TrimRight(from.value, "0123456789")
	digits, samePrefix := strings.CutPrefix(to.value, prefix)
	low, lowErr := strconv.ParseInt(from.value[len(prefix):], 10, 64)
	high, highErr := strconv.ParseInt(digits, 10, 64)
	if !samePrefix || lowErr != nil || highErr != nil {
		return 0
	}
	return high - low
}
