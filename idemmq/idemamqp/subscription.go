package idemamqp

import (
	"context"
	"crypto/rand"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// subscription is what the server calls a consumer. It gets its next message when the last one has been answered.
type subscription struct {
	channel    *amqp.Channel
	queue, tag string
	deliveries <-chan amqp.Delivery
}

func subscribe(channel *amqp.Channel, queue string) (subscription, error) {
	tag := "idem-" + rand.Text()
	deliveries, err := channel.Consume(queue, tag, false, false, false, false, nil)
	if err != nil {
		return subscription{}, fmt.Errorf("idemamqp: consume from %q: %w", queue, err)
	}
	return subscription{channel, queue, tag, deliveries}, nil
}

// resubscribe replaces a subscription whose message is to stay unanswered for a while, so that the next message can come.
// It subscribes before it unsubscribes, since the server deletes an auto-delete queue that has no subscription.
func (c *Consumer) resubscribe(ctx context.Context, old subscription) (subscription, error) {
	defer c.unsubscribe(ctx, old)
	return subscribe(old.channel, old.queue)
}

// unsubscribe ends a subscription. It still handles a message that was on its way, since the server has counted that delivery.
func (c *Consumer) unsubscribe(ctx context.Context, s subscription) {
	// If this fails the channel is closed, which ends the deliveries and requeues them too.
	c.consumer.BrokerFailed(ctx, "cancel", s.channel.Cancel(s.tag, false))
	for delivery := range s.deliveries {
		c.Handle(ctx, s.queue, delivery)
	}
}
