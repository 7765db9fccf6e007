// Package idemmq handles each message once, however often a broker delivers it. It makes every
// decision and knows no broker: its sub-packages are for NATS JetStream, RabbitMQ, Kafka and
// Watermill, and [New] is for any other.
//
// On an ordinary engine, a handler that failed or crashed runs again. On the engine of package
// idemsql its writes commit with the message's record, and so take effect exactly once.
package idemmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/backoff"
)

// maxOutageWait is how long one delivery waits for the store. Brokers drop a message after some number of deliveries,
// and an outage should not use those up. The time is well below the 30 minutes that RabbitMQ allows for a delivery.
const maxOutageWait = 5 * time.Minute

// Consumer decides about messages of type M. It is safe for concurrent use.
type Consumer[M any] struct {
	engine   *idem.Engine
	options  Options[M]
	describe func(M) Message
	log      *slog.Logger
	delays   retryDelays
}

// Work handles a message. Its output, usually nil, is stored and given to every duplicate.
// Its context is not cancelled with the caller's; see [idem.Run.Context].
type Work[M any] func(ctx context.Context, message M) (output []byte, err error)

// New returns a consumer for the broker whose messages describe can read.
func New[M any](engine *idem.Engine, options Options[M], describe func(M) Message) (*Consumer[M], error) {
	if engine == nil || describe == nil {
		return nil, errors.New("idemmq: the engine or the function that describes a message is nil: pass both")
	}
	options.setDefaults(engine.Policy())
	if err := options.validate(); err != nil {
		return nil, err
	}
	return &Consumer[M]{
		engine: engine, options: options, describe: describe, log: engine.Logger().With("consumer", options.Name),
		delays: retryDelays{pauses: backoff.Exponential{First: options.MinBackoff, Longest: options.MaxBackoff, Jitter: 0.25}},
	}, nil
}

// Handle runs work unless the message has been handled, and says what to tell the broker. It recovers a
// panic. While the store is down it keeps trying, with pauses, for 5 minutes or until ctx ends.
func (c *Consumer[M]) Handle(ctx context.Context, message M, work Work[M]) Outcome {
	req := idem.Request{Policy: c.options.Policy}
	if err := c.identify(&req, message); err != nil {
		c.engine.Arrive(ctx, &req, req.Op)
		c.engine.Leave(&req, idem.ErrKeyMissing)
		return c.fail(ctx, &req, message, err)
	}
	for waited := time.Duration(0); ; {
		outcome, err := c.attempt(ctx, &req, message, work)
		if err == nil {
			return outcome
		}
		outcome = c.fail(ctx, &req, message, err)
		waited += outcome.Delay
		if outcome.Action != Retry || !refusedAs(err, idem.ErrStoreUnavailable) || waited > maxOutageWait || !outcome.Wait(ctx) {
			return outcome
		}
	}
}

// BrokerFailed logs an error of the broker's client that loses no message, such as an acknowledgement
// that was not sent. It does nothing with nil.
func (c *Consumer[M]) BrokerFailed(ctx context.Context, doing string, err error) {
	if err != nil {
		c.log.WarnContext(ctx, "a call to the broker failed", "call", doing, "error", err)
	}
}

// fail decides about a message that cannot be acknowledged.
func (c *Consumer[M]) fail(ctx context.Context, req *idem.Request, message M, err error) Outcome {
	log := c.log.With("source", req.Scope, "key", fmt.Sprintf("%.255s", req.Key))
	if refusedAs(err, idem.ErrKeyReused) {
		err = errIDReused()
	}
	if !retryCannotHelp(err) {
		level, delay := slog.LevelWarn, c.delays.next(req)
		if refusedAs(err, idem.ErrInProgress) || ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			level = slog.LevelDebug
		}
		log.Log(ctx, level, "the message will be tried again", "after", delay, "error", err)
		return Outcome{Err: err, Delay: delay}
	}
	kept := Outcome{Err: err, Delay: c.options.MaxBackoff}
	if c.options.GiveUp == nil {
		log.ErrorContext(ctx, "the message cannot be handled, and stays with the broker: remove the cause, or set Options.GiveUp", "error", err)
		return kept
	}
	if failure := catchPanic(func() error { return c.options.GiveUp(ctx, message, err) }); failure != nil {
		log.ErrorContext(ctx, "the message cannot be handled, and stays with the broker since Options.GiveUp failed", "error", err, "failure", failure)
		return kept
	}
	log.ErrorContext(ctx, "the message cannot be handled, and Options.GiveUp has taken it", "error", err)
	return Outcome{Action: Discard, Err: err}
}
