// Package idemnats handles each message of a NATS JetStream consumer once; see [idemmq].
//
// A message's id is its Nats-Msg-Id within its stream, or else its sequence number and the time at which it was stored.
package idemnats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq"
)

// Options are those of [idemmq].
type Options = idemmq.Options[jetstream.Msg]

// Handler returns nil to have the message acknowledged. The message's own Ack, Nak and Term
// send nothing: Nak counts as an error, and Term as one that is [idemmq.Permanent].
type Handler func(ctx context.Context, msg jetstream.Msg) error

// Consumer handles JetStream messages. It is safe for concurrent use.
type Consumer struct {
	consumer *idemmq.Consumer[jetstream.Msg]
	handler  Handler
}

// New returns a consumer that runs handler once for each message.
func New(engine *idem.Engine, options Options, handler Handler) (*Consumer, error) {
	consumer, err := idemmq.New(engine, options, describe)
	if err != nil {
		return nil, err
	}
	return &Consumer{consumer, handler}, nil
}

// Consume handles messages one at a time. It returns nil when ctx ends, after finishing the current
// one, and an error when from can deliver no more. Call it several times to handle several at once.
//
// It asks for a message only when it is free to handle one, whatever buffer the options ask for. The ack wait also
// runs for a message in a buffer, so a buffered message could use up its deliveries before the handler had seen it.
func (c *Consumer) Consume(ctx context.Context, from jetstream.Consumer, options ...jetstream.PullMessagesOpt) error {
	info, err := from.Info(ctx)
	if err != nil {
		return fmt.Errorf("idemnats: read the consumer's settings: %w", err)
	}
	if info.Config.AckPolicy != jetstream.AckExplicitPolicy {
		return fmt.Errorf("idemnats: the consumer %q has the policy %v, which would lose a message that failed: use jetstream.AckExplicitPolicy", info.Name, info.Config.AckPolicy)
	}
	messages, err := from.Messages(oneAtATime(options)...)
	if err != nil {
		return fmt.Errorf("idemnats: subscribe: %w", err)
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Drain)() // unlike Stop, this hands over a message that is on its way
	pulling, cancel := idemmq.WithStopGrace(ctx)
	defer cancel()
	ackWait := slices.Min(append(info.Config.BackOff, info.Config.AckWait))
	for ctx.Err() == nil {
		msg, err := messages.Next(jetstream.NextContext(pulling))
		switch {
		case err == nil:
			c.Handle(ctx, msg, ackWait)
		case ctx.Err() != nil:
		case errors.Is(err, jetstream.ErrNoHeartbeat): // the client asks again by itself
			c.consumer.BrokerFailed(ctx, "pull", err)
		default:
			return fmt.Errorf("idemnats: pull: %w", err)
		}
	}
	return nil
}

// oneAtATime replaces the options that size the client's buffer. It removes a limit in bytes, which the client refuses beside a limit in messages.
func oneAtATime(options []jetstream.PullMessagesOpt) []jetstream.PullMessagesOpt {
	kept := slices.DeleteFunc(slices.Clone(options), func(option jetstream.PullMessagesOpt) bool {
		_, inBytes := option.(jetstream.PullMaxBytes)
		return inBytes
	})
	return append(kept, jetstream.PullMaxMessages(1), jetstream.PullThresholdMessages(1))
}

// Handle is for a loop of your own, on a consumer with explicit acknowledgement. It handles one message and answers
// the server. Meanwhile it reports progress three times per ackWait, for which zero means the server's default of 30 s.
// A message that has to wait for a running copy, or for the store, is kept for as long as that takes.
func (c *Consumer) Handle(ctx context.Context, msg jetstream.Msg, ackWait time.Duration) {
	progress := reportProgress(msg, cmp.Or(max(ackWait, 0), 30*time.Second)/3)
	defer progress.stop()
	outcome := c.consumer.Hold(ctx, msg, c.work, idem.Forever)
	progress.stop() // a later report would replace the delay of a Nak
	switch outcome.Action {
	case idemmq.Acknowledge:
		c.consumer.BrokerFailed(ctx, "ack", msg.DoubleAck(context.WithoutCancel(ctx)))
	case idemmq.Discard:
		c.consumer.BrokerFailed(ctx, "term", msg.Term())
	case idemmq.Retry:
		c.consumer.BrokerFailed(ctx, "nak", msg.NakWithDelay(outcome.Delay))
	}
}

func (c *Consumer) work(ctx context.Context, msg jetstream.Msg) ([]byte, error) {
	held := &heldMsg{Msg: msg}
	err := c.handler(ctx, held)
	return nil, cmp.Or(err, held.failure)
}

func describe(msg jetstream.Msg) idemmq.Message {
	meta, err := msg.Metadata()
	if err != nil {
		return idemmq.Message{} // an id is unique only within its stream, so this message has none
	}
	message := idemmq.Message{Source: meta.Stream, ID: msg.Headers().Get(jetstream.MsgIDHeader), Envelope: []string{msg.Subject()}, Payload: msg.Data()}
	position := strconv.AppendUint(make([]byte, 0, 48), meta.Sequence.Stream, 10)
	message.Position = string(strconv.AppendInt(append(position, '@'), meta.Timestamp.UnixNano(), 10))
	return message
}
