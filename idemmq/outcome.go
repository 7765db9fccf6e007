package idemmq

import (
	"context"
	"time"
)

// Action is what to tell the broker.
type Action int

const (
	// Retry has the message delivered again, after the outcome's delay. It is the zero value, since it loses nothing.
	Retry Action = iota
	// Acknowledge is for a message that has been handled, now or before.
	Acknowledge
	// Discard is for a message that [Options.GiveUp] has taken. If the broker cannot reject messages, acknowledge it.
	Discard
)

// Outcome is the decision about one delivery.
type Outcome struct {
	Action Action
	// Duplicate says that an earlier delivery was handled, and this one was skipped.
	Duplicate bool
	// Output is what the work returned when it ran.
	Output []byte
	// Err is why the message is not acknowledged. It has been logged.
	Err error
	// Delay is how long to pause before a Retry.
	Delay time.Duration
}

// shortestWait is a part of the pause that a cancellation does not cut short. Without it, a
// broker that goes on delivering after the context has ended would make a busy loop.
const shortestWait = 100 * time.Millisecond

// Wait pauses for the delay, for a broker that cannot delay a redelivery itself. It reports false, and cuts the pause short, if ctx ends.
func (o Outcome) Wait(ctx context.Context) bool {
	over := time.After(o.Delay)
	time.Sleep(min(o.Delay, shortestWait))
	select {
	case <-over:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
