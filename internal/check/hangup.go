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
	if gap := s.skippedNumber(before, retry, s.send(ctx, s.caller.withFreshKey())); gap != "" {
		// A rollback uses a number up too, and so does someone else's request.
		return cannotTell(subject+gap+", so the work may have been done twice", remedyLook)
	}
	return cannotTell(subject+retry.summary+" with no sign of a replay, and the first gave no result to compare", remedyLook)
}

// retry leaves the abandoned request time to end, and waits while its key is refused as in flight.
func (s *session) retry(ctx context.Context, r request) (answer response) {
	for attempt := range retries {
		pause(ctx, min(s.baseline.work+leastPause<<attempt, s.endpoint.timeout))
		if answer = s.send(ctx, r); !answer.refused() || answer.replayed() || s.baseline.refuses {
			break
		}
	}
	return answer
}

// skippedNumber finds a counter of runs that rose by two across the hang-up and by one after it.
func (s *session) skippedNumber(before, retry, after response) string {
	for _, path := range s.baseline.marks {
		if rise(before.members[path], retry.members[path]) == 2 && rise(retry.members[path], after.members[path]) == 1 {
			return fmt.Sprintf("%s, two after the previous run's %s", s.quote(retry.members[path]), s.quote(before.members[path]))
		}
	}
	return ""
}

// rise compares the numbers that end two values with one prefix, such as ch_7 and ch_9. For others it is 0.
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
