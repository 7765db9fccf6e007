package idemmq

import (
	"context"
	"time"
)

// BrokerPatience is a patience for [Consumer.Hold] that suits a broker which limits the time for a delivery.
// It is well below the 30 minutes that RabbitMQ allows by default.
const BrokerPatience = 5 * time.Minute

// stopGrace is how long a message that has been delivered still has to start once its consumer is told to stop.
const stopGrace = time.Second

// Hold is [Consumer.Handle] for a broker that drops a message after some number of deliveries. It does not
// spend a delivery on a message that could not start: while a copy is running, or the engine is overloaded
// or has no store, it keeps the message and tries again with pauses. It returns such a message for a retry
// only when patience has passed, which may be [idem.Forever], or a second after ctx has ended.
func (c *Consumer[M]) Hold(ctx context.Context, message M, work Work[M], patience time.Duration) Outcome {
	ctx, cancel := WithStopGrace(ctx)
	defer cancel()
	began, started := time.Now(), false
	watched := func(ctx context.Context, message M) ([]byte, error) {
		started = true
		return work(ctx, message)
	}
	for {
		outcome := c.Handle(ctx, message, watched)
		refusal := refusalOf(outcome.Err)
		if started || refusal == nil || !refusal.Retry || outcome.Delay > patience-time.Since(began) {
			return outcome
		}
		goOn := outcome.Wait(ctx)
		if !goOn {
			return outcome
		}
	}
}

// WithStopGrace returns a context that ends a second after ctx does. A consumer that is told
// to stop uses that time to take in a message which the broker has already sent, and counted.
func WithStopGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })
	return longer, func() {
		forget()
		cancel()
	}
}
