package deadline

import (
	"context"
	"math/rand/v2"
	"time"
)

// One try at a store takes at most CallTime plus Slack, and none starts later than
// retryTime after the first. So a caller has its answer within 5 s, whatever the store does.
const (
	CallTime   = 2 * time.Second
	retryTime  = 2400 * time.Millisecond
	firstPause = 10 * time.Millisecond

	// FewTries is for calls whose failure loses nothing: the caller can retry.
	FewTries = 3
	// ManyTries is for results, which are worth all of retryTime.
	ManyTries = 10
)

// Retry repeats call while its outcome is in doubt. It reports whether any
// try may have reached the store without an answer coming back.
func (s *Shared) Retry(caller context.Context, tries int, definite func(error) bool, call func(context.Context) error) (doubtful bool, err error) {
	first := s.Context(caller)
	for ctx, pause := first, firstPause; ; ctx, pause = s.Context(caller), 2*pause {
		err = call(ctx)
		if err == nil || definite(err) {
			return doubtful, err
		}
		doubtful = true
		end, _ := first.Deadline()
		tries--
		if tries == 0 || time.Since(end.Add(-s.Limit-Slack))+pause > retryTime {
			return true, err
		}
		time.Sleep(pause)
	}
}

// Persist calls done, with growing pauses of up to a second, until it reports true or stop is closed.
func Persist(stop <-chan struct{}, done func() bool) {
	for pause := firstPause; !done(); pause = min(2*pause, time.Second) {
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-stop:
			return
		}
	}
}
