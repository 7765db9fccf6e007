package deadline

import (
	"context"
	"time"

	"github.com/idem/idem/backoff"
)

// One try at a store takes at most CallTime plus Slack, and no try starts later than
// retryTime after the first. So a caller has its answer within 5 s, whatever the store does.
const (
	CallTime   = 2 * time.Second
	retryTime  = 2400 * time.Millisecond
	firstPause = 10 * time.Millisecond

	// FewTries is for calls whose failure loses nothing, because the caller can retry.
	FewTries = 3
	// ManyTries is for storing a result, which is worth all of retryTime.
	ManyTries = 10
)

// Retry repeats call until it succeeds, fails with a definite error, or runs out of tries or time.
// It reports whether any try may have reached the store without an answer coming back.
func (s *Shared) Retry(caller context.Context, tries int, definite func(error) bool, call func(context.Context) error) (unanswered bool, err error) {
	first := s.Context(caller)
	ctx := first
	for try := 1; ; try++ {
		err = call(ctx)
		if err == nil || definite(err) {
			return try > 1, err
		}
		// The start is derived from the first deadline, so that a call that succeeds never reads the clock.
		end, _ := first.Deadline()
		start := end.Add(-s.Limit - Slack)
		pause := backoff.Exponential{First: firstPause, Longest: retryTime}.Pause(try)
		if try == tries || time.Since(start)+pause > retryTime {
			return true, err
		}
		time.Sleep(pause)
		ctx = s.Context(caller)
	}
}

// Persist calls done, with growing pauses of up to a second, until it reports true or stop is closed.
func Persist(stop <-chan struct{}, done func() bool) {
	pauses := backoff.Exponential{First: firstPause, Longest: time.Second, Jitter: 0.5}
	for failures := 1; !done(); failures++ {
		if !backoff.Sleep(stop, pauses.Pause(failures)) {
			return
		}
	}
}
