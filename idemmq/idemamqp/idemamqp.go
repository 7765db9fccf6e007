// Package idemamqp handles each message of a RabbitMQ queue once; see [idemmq].
//
// A message's id is its MessageId within its queue. The producer must set it: nothing else survives a redelivery.
package idemamqp

import (
	"cmp"
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq"
)

// Delivery is a message with the queue that it came from. Its own Ack, Nack and Reject send nothing:
// in a handler, a requeue counts as an error, and a rejection as one that is [idemmq.Permanent].
type Delivery struct {
	amqp.Delivery
	Queue string

	held heldAnswer
}

// Options are those of [idemmq]. A message that GiveUp takes is rejected, and so goes to the queue's dead-letter exchange if it has one.
type Options = idemmq.Options[*Delivery]

// Handler returns nil to have the message acknowledged.
type Handler func(ctx context.Context, delivery *Delivery) error

// Consumer handles the messages of RabbitMQ queues. It is safe for concurrent use.
type Consumer struct {
	consumer *idemmq.Consumer[*Delivery]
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

// maxPausing limits the failed messages that wait for their retry in one call of Consume.
const maxPausing = 1000

// Consume handles messages one at a time. A message that failed waits for its retry in the background, and later messages overtake it.
// Consume returns nil when ctx ends, after finishing the current message and requeueing those that
// are pausing, and an error when the channel closes or the queue is deleted.
//
// It sets the channel's prefetch to one, because the server's consumer timeout also runs for a prefetched message.
// That timeout closes the channel, which costs every prefetched message a delivery before the handler has seen it.
func (c *Consumer) Consume(ctx context.Context, channel *amqp.Channel, queue string) error {
	if err := channel.Qos(1, 0, false); err != nil {
		return fmt.Errorf("idemamqp: set the prefetch: %w", err)
	}
	current, err := subscribe(channel, queue)
	if err != nil {
		return err
	}
	var pausing errgroup.Group
	pausing.SetLimit(maxPausing)
	defer pausing.Wait() //nolint:errcheck // a pause cannot fail
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			c.unsubscribe(ctx, current)
			return nil
		case delivery, open := <-current.deliveries:
			if !open {
				return fmt.Errorf("idemamqp: deliveries from %q have stopped: open a new channel, see that the queue exists, and consume again: %w", queue, amqp.ErrClosed)
			}
			outcome := c.decide(ctx, queue, delivery)
			if ctx.Err() != nil { // unsubscribe first, because the answer makes the server send the next message
				c.unsubscribe(ctx, current)
				c.answer(ctx, delivery, outcome)
				return nil
			}
			if outcome.Action != idemmq.Retry {
				c.answer(ctx, delivery, outcome)
				continue
			}
			next, err := c.resubscribe(ctx, current)
			pausing.Go(func() error {
				c.answer(ctx, delivery, outcome)
				return nil
			})
			if err != nil {
				return err
			}
			current = next
		}
	}
}

// Handle is for a loop of your own, without automatic acknowledgement. It handles one
// delivery and answers the server. After a failure it pauses before it answers.
func (c *Consumer) Handle(ctx context.Context, queue string, delivery amqp.Delivery) {
	c.answer(ctx, delivery, c.decide(ctx, queue, delivery))
}

func (c *Consumer) decide(ctx context.Context, queue string, delivery amqp.Delivery) idemmq.Outcome {
	own := &Delivery{Delivery: delivery, Queue: queue}
	own.Acknowledger = &own.held
	return c.consumer.Hold(ctx, own, c.work, idemmq.BrokerPatience)
}

// answer tells the server the outcome. Before a retry it pauses, since the server would deliver again at once.
func (c *Consumer) answer(ctx context.Context, delivery amqp.Delivery, outcome idemmq.Outcome) {
	switch outcome.Action {
	case idemmq.Acknowledge:
		c.consumer.BrokerFailed(ctx, "ack", delivery.Ack(false))
	case idemmq.Discard:
		c.consumer.BrokerFailed(ctx, "reject", delivery.Reject(false))
	case idemmq.Retry:
		outcome.Wait(ctx)
		c.consumer.BrokerFailed(ctx, "nack", delivery.Nack(false, true))
	}
}

func (c *Consumer) work(ctx context.Context, delivery *Delivery) ([]byte, error) {
	delivery.held.failure = nil
	err := c.handler(ctx, delivery)
	return nil, cmp.Or(err, delivery.held.failure)
}

func describe(d *Delivery) idemmq.Message {
	return idemmq.Message{Source: d.Queue, ID: d.MessageId, Envelope: []string{d.Exchange, d.RoutingKey, d.Type, d.AppId}, Payload: d.Body}
}
