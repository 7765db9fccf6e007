package idem

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem/backoff"
)

// Conflict is the failure of a transaction that may succeed if it is run again from its start.
type Conflict struct {
	Err error
	// Attempts is how many are worthwhile, counting the first.
	Attempts int
}

func (c *Conflict) Error() string { return c.Err.Error() }

func (c *Conflict) Unwrap() error { return c.Err }

const maxRedoTime = 30 * time.Second

var redoPauses = backoff.Exponential{First: 2 * time.Millisecond, Longest: 100 * time.Millisecond, Jitter: 1}

// Redo paces the attempts at one transaction. [Engine.Execute] uses it by itself. The zero value is ready.
type Redo struct {
	failures int
	since    time.Time
}

// Again reports, after a pause, whether an attempt that ended with err is to be followed by another.
func (r *Redo) Again(ctx context.Context, err error) bool {
	if err == nil {
		return false
	}
	r.failures++
	if r.failures == 1 {
		r.since = time.Now()
	}
	conflict, ok := errors.AsType[*Conflict](err)
	if !ok || r.failures >= conflict.Attempts || time.Since(r.since) > maxRedoTime {
		return false
	}
	return backoff.Sleep(ctx.Done(), redoPauses.Pause(r.failures))
}
