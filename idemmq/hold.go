package idemmq

import (
	"context"
	"time"
)

// BrokerPatience is a time for [Consumer.Hold] to keep a message, for a broker that limits how long a delivery may take.
// It is well below the 30 minutes that RabbitMQ allows by default.
const BrokerPatience = 5 * time.Minute

// stopGrace is how long after a consumer is told to stop it may still start a message that has been delivered.
const stopGrace = time.Second

// Hold handles a message as [Consumer.Handle] does, for a broker that drops a message after some number of deliveries.
// It does not spend a delivery on a message whose work could not start. While a copy is running, or the engine is
// overloaded or cannot reach its store, it keeps the message and tries again with pauses. It gives such a message back
// for a retry only when patience has passed, which may be [idem.Forever], or a second after ctx has ended.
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
// to stop uses that time to handle a message which the broker has already sent, and has counted as delivered.
func WithStopGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })
	return longer, func() {
		forget()
		cancel()
	}
}
