//go:build unix

package idemamqp_test

import (
	"context"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq/idemamqp"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/brokertest"
)

// The code in the docs needs a broker, so it runs from tests, which can be skipped, and not from Example functions.

type biller func(ctx context.Context, order []byte) error

func onRabbitMQ(ctx context.Context, engine *idem.Engine, channel *amqp.Channel, queue string, bill biller) error {
	consumer, err := idemamqp.New(engine, idemamqp.Options{Name: "billing"}, func(ctx context.Context, d *idemamqp.Delivery) error {
		return bill(ctx, d.Body)
	})
	if err != nil {
		return err
	}
	return consumer.Consume(ctx, channel, queue)
}

func TestExampleOnRabbitMQ(t *testing.T) {
	q, engine := newRabbitQueue(t), brokertest.NewInstance(t).Engine
	var billed brokertest.Journal
	q.Publish("m1", "A-7")
	q.Publish("m1", "A-7")
	q.Publish("m2", "A-8")
	stop := brokertest.Background(t, func(ctx context.Context) error {
		return onRabbitMQ(ctx, engine, testkit.Must(q.conn.Channel()), q.name, billed.HandleBytes)
	})
	billed.Await(t, 2)
	brokertest.WantDrained(t, q, stop)
	billed.Want(t, "A-7", "A-8")
}
