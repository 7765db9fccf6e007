// Package idemamqp handles each message of a RabbitMQ queue once; see [idemmq].
//
// A message's id is its MessageId within its queue. The producer must set it: nothing else survives a redelivery.
package idemamqp

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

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

// Consumer is safe for concurrent use.
type Consumer struct {
	core    *idemmq.Consumer[*Delivery]
	handler Handler
}

// New returns a consumer that runs handler once for each message.
func New(engine *idem.Engine, options Options, handler Handler) (*Consumer, error) {
	core, err := idemmq.New(engine, options, describe)
	if err != nil {
		return nil, err
	}
	return &Consumer{core, handler}, nil
}

// Consume handles messages one at a time. One that failed waits out its pause aside, and takes up a place
// of the channel's prefetch meanwhile. Consume returns nil when ctx ends, after finishing the current
// message and requeueing the others, and an error when the channel closes or the queue is deleted.
func (c *Consumer) Consume(ctx context.Context, channel *amqp.Channel, queue string) error {
	tag := "idem-" + rand.Text()
	deliveries, err := channel.Consume(queue, tag, false, false, false, false, nil)
	if err != nil {
		return fmt.Errorf("idemamqp: consume from %q: %w", queue, err)
	}
	var pausing sync.WaitGroup
	defer pausing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case delivery, open := <-deliveries:
			if !open {
				return fmt.Errorf("idemamqp: deliveries from %q have stopped: open a new channel, see that the queue exists, and consume again: %w", queue, amqp.ErrClosed)
			}
			if requeue := c.handle(ctx, queue, &delivery); requeue != nil {
				pausing.Go(requeue)
			}
		}
	}
	// If this fails the channel is closed, which ends the deliveries and requeues them too.
	c.core.BrokerFailed(ctx, "cancel", channel.Cancel(tag, false))
	for delivery := range deliveries {
		c.core.BrokerFailed(ctx, "nack", delivery.Nack(false, true))
	}
	return nil
}

// Handle is for a loop of your own, without automatic acknowledgement. It handles
// one delivery and answers the server. After a failure that includes the pause.
func (c *Consumer) Handle(ctx context.Context, queue string, delivery amqp.Delivery) {
	if requeue := c.handle(ctx, queue, &delivery); requeue != nil {
		requeue()
	}
}

// handle answers the server, or returns the function that does so after a pause.
func (c *Consumer) handle(ctx context.Context, queue string, delivery *amqp.Delivery) (requeue func()) {
	own := &Delivery{Delivery: *delivery, Queue: queue}
	own.Acknowledger = &own.held
	outcome := c.core.Handle(ctx, own, c.work)
	switch outcome.Action {
	case idemmq.Acknowledge:
		c.core.BrokerFailed(ctx, "ack", delivery.Ack(false))
	case idemmq.Discard:
		c.core.BrokerFailed(ctx, "reject", delivery.Reject(false))
	case idemmq.Retry:
		failed := *delivery
		return func() {
			outcome.Wait(ctx)
			c.core.BrokerFailed(ctx, "nack", failed.Nack(false, true))
		}
	}
	return nil
}

func (c *Consumer) work(ctx context.Context, delivery *Delivery) ([]byte, error) {
	delivery.held.failure = nil
	err := c.handler(ctx, delivery)
	return nil, cmp.Or(err, delivery.held.failure)
}

func describe(d *Delivery) idemmq.Message {
	return idemmq.Message{Source: d.Queue, ID: d.MessageId, Envelope: []string{d.Exchange, d.RoutingKey, d.Type, d.AppId}, Payload: d.Body}
}
