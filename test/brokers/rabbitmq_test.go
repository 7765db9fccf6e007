//go:build unix

package brokers_test

import (
	"context"
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq/idemamqp"
	"github.com/idem/idem/internal/testkit"
)

type rabbitQueue struct {
	t       *testing.T
	conn    *amqp.Connection
	control *amqp.Channel
	name    string
}

func openRabbitQueue(t *testing.T, address, name string) rabbitQueue {
	conn := testkit.Must(amqp.Dial("amqp://guest:guest@" + address))
	t.Cleanup(func() { testkit.Check(conn.Close()) })
	control := testkit.Must(conn.Channel())
	testkit.Check(control.Confirm(false))
	return rabbitQueue{t, conn, control, name}
}

func (q rabbitQueue) dead() string { return q.name + "-dead" }

func (q rabbitQueue) create() {
	testkit.Must(q.control.QueueDeclare(q.dead(), false, false, false, false, nil))
	testkit.Must(q.control.QueueDeclare(q.name, false, false, false, false, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": q.dead()}))
}

func (q rabbitQueue) publish(id, text string) {
	if !testkit.Must(q.control.PublishWithDeferredConfirm("", q.name, false, false, amqp.Publishing{MessageId: id, Body: []byte(text)})).Wait() {
		q.t.Fatal("the server did not take the message")
	}
}

func (q rabbitQueue) consume(ctx context.Context, engine *idem.Engine, with settings, handler textHandler) error {
	return q.consumeWith(ctx, engine, with, func(ctx context.Context, delivery *idemamqp.Delivery) error {
		return handler(ctx, string(delivery.Body))
	})
}

// consumeWith fails if the server has closed the channel, as it does after two answers to one delivery.
func (q rabbitQueue) consumeWith(ctx context.Context, engine *idem.Engine, with settings, handler idemamqp.Handler) error {
	channel := testkit.Must(q.conn.Channel())
	err := testkit.Must(idemamqp.New(engine, optionsFor[*idemamqp.Delivery](with), handler)).Consume(ctx, channel, q.name)
	return errors.Join(err, channel.Qos(1, 0, false), channel.Close())
}

func (q rabbitQueue) left() int { return q.count(q.name) }

func (q rabbitQueue) count(name string) int {
	return testkit.Must(q.control.QueueDeclarePassive(name, false, false, false, false, nil)).Messages
}

func newRabbitQueue(t *testing.T) rabbitQueue {
	t.Parallel()
	q := openRabbitQueue(t, rabbitServer(t), uniqueName())
	q.create()
	return q
}

func TestRabbitMQHandlersOwnAnswersDoNotReachTheServer(t *testing.T) {
	q, engine := newRabbitQueue(t), newInstance(t).Engine
	var handled journal
	q.publish("m1", "pay")
	stop := background(t, func(ctx context.Context) error {
		return q.consumeWith(ctx, engine, settings{giveUp: func(error) error { return nil }}, func(_ context.Context, delivery *idemamqp.Delivery) error {
			switch handled.add(string(delivery.Body)) {
			case 1:
				return errors.Join(delivery.Ack(false), errors.New("it failed after all"))
			case 2:
				return delivery.Nack(false, true)
			}
			return delivery.Reject(false)
		})
	})
	testkit.Eventually(t, "the dead letter", func() bool { return q.count(q.dead()) == 1 })
	wantDrained(t, q, stop)
	handled.want(t, "pay", "pay", "pay")
}

func TestRabbitMQMessageThatFailsHoldsUpNoOther(t *testing.T) {
	q := newRabbitQueue(t)
	var handled journal
	q.publish("", "no id")
	q.publish("m2", "second")
	consumer := testkit.Must(idemamqp.New(newInstance(t).Engine, idemamqp.Options{Name: "billing", MaxBackoff: idem.Forever},
		func(ctx context.Context, delivery *idemamqp.Delivery) error {
			return handled.handle(ctx, string(delivery.Body))
		}))
	stop := background(t, func(ctx context.Context) error { return consumer.Consume(ctx, testkit.Must(q.conn.Channel()), q.name) })
	handled.await(t, 1)
	stop()
	handled.want(t, "second")
	wantLeft(t, q, 1)
}

func TestRabbitMQRedeliveryWaitsForAHandlerWhoseChannelHasClosed(t *testing.T) {
	q, instance := newRabbitQueue(t), newInstance(t)
	var handled journal
	finish, channel, ended := newGate(t), testkit.Must(q.conn.Channel()), make(chan error, 1)
	slow := testkit.Must(idemamqp.New(instance.Engine, idemamqp.Options{Name: "billing"}, func(_ context.Context, delivery *idemamqp.Delivery) error {
		handled.add(string(delivery.Body))
		<-finish.opened
		return nil
	}))
	go func() { ended <- slow.Consume(t.Context(), channel, q.name) }()
	q.publish("m1", "pay")
	handled.await(t, 1)
	testkit.Check(channel.Close()) // as the server does to a delivery that takes too long

	stop := start(t, q, instance.Engine, settings{policy: idem.Policy{Wait: idem.NoWait}}, handled.handle)
	awaitLogs(t, instance, "in-progress", 2)
	stop()
	wantLeft(t, q, 1)
	finish.open()
	if err := <-ended; !errors.Is(err, amqp.ErrClosed) {
		t.Errorf("the first consumer ended with %v", err)
	}
	claims := instance.Link.Calls("Claim")
	stop = start(t, q, instance.Engine, settings{}, handled.handle)
	testkit.Eventually(t, "the redelivery", func() bool { return instance.Link.Calls("Claim") > claims })
	wantDrained(t, q, stop)
	handled.want(t, "pay")
}
