//go:build unix

package idemamqp_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq/idemamqp"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/brokertest"
	"github.com/idem/idem/internal/testkit/testserver"
)

var server = brokertest.Server{Start: testserver.RabbitMQ}

func TestMain(m *testing.M) {
	m.Run()
	server.Stop()
}

func TestSuite(t *testing.T) {
	brokertest.Run(t, brokertest.Broker{
		Address:     server.Address,
		Open:        func(t *testing.T, address, name string) brokertest.Queue { return openRabbitQueue(t, address, name) },
		DeliverOnce: func(q brokertest.Queue) { q.(rabbitQueue).deliverOnce() },
	})
}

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

func (q rabbitQueue) Create() {
	testkit.Must(q.control.QueueDeclare(q.dead(), false, false, false, false, nil))
	testkit.Must(q.control.QueueDeclare(q.name, false, false, false, false, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": q.dead()}))
}

func (q rabbitQueue) Publish(id, text string) {
	if !testkit.Must(q.control.PublishWithDeferredConfirmWithContext(q.t.Context(), "", q.name, false, false, amqp.Publishing{MessageId: id, Body: []byte(text)})).Wait() {
		q.t.Fatal("the server did not take the message")
	}
}

func (q rabbitQueue) Consume(ctx context.Context, engine *idem.Engine, with brokertest.Settings, handler brokertest.TextHandler) error {
	return q.consumeWith(ctx, engine, with, func(ctx context.Context, delivery *idemamqp.Delivery) error {
		return handler(ctx, string(delivery.Body))
	})
}

// consumeWith fails if the server has closed the channel, as it does after two answers to one delivery.
func (q rabbitQueue) consumeWith(ctx context.Context, engine *idem.Engine, with brokertest.Settings, handler idemamqp.Handler) error {
	channel := testkit.Must(q.conn.Channel())
	err := testkit.Must(idemamqp.New(engine, brokertest.OptionsFor[*idemamqp.Delivery](with), handler)).Consume(ctx, channel, q.name)
	return errors.Join(err, channel.Qos(1, 0, false), channel.Close())
}

func (q rabbitQueue) Left() int { return q.count(q.name) }

func (q rabbitQueue) count(name string) int {
	return testkit.Must(q.control.QueueDeclarePassive(name, false, false, false, false, nil)).Messages
}

func newRabbitQueue(t *testing.T) rabbitQueue {
	t.Parallel()
	q := openRabbitQueue(t, server.Address(t), brokertest.UniqueName())
	q.Create()
	return q
}

func TestRabbitMQHandlersOwnAnswersDoNotReachTheServer(t *testing.T) {
	q, engine := newRabbitQueue(t), brokertest.NewInstance(t).Engine
	var handled brokertest.Journal
	q.Publish("m1", "pay")
	stop := brokertest.Background(t, func(ctx context.Context) error {
		return q.consumeWith(ctx, engine, brokertest.Settings{GiveUp: func(error) error { return nil }}, func(_ context.Context, delivery *idemamqp.Delivery) error {
			switch handled.Add(string(delivery.Body)) {
			case 1:
				return errors.Join(delivery.Ack(false), errors.New("it failed after all"))
			case 2:
				return delivery.Nack(false, true)
			}
			return delivery.Reject(false)
		})
	})
	testkit.Eventually(t, "the dead letter", func() bool { return q.count(q.dead()) == 1 })
	brokertest.WantDrained(t, q, stop)
	handled.Want(t, "pay", "pay", "pay")
}

func TestRabbitMQMessageThatFailsHoldsUpNoOther(t *testing.T) {
	q := newRabbitQueue(t)
	var handled brokertest.Journal
	q.Publish("", "no id")
	q.Publish("m2", "second")
	consumer := testkit.Must(idemamqp.New(brokertest.NewInstance(t).Engine, idemamqp.Options{Name: "billing", MaxBackoff: idem.Forever},
		func(ctx context.Context, delivery *idemamqp.Delivery) error {
			return handled.Handle(ctx, string(delivery.Body))
		}))
	stop := brokertest.Background(t, func(ctx context.Context) error { return consumer.Consume(ctx, testkit.Must(q.conn.Channel()), q.name) })
	handled.Await(t, 1)
	stop()
	handled.Want(t, "second")
	brokertest.WantLeft(t, q, 1)
}

func TestRabbitMQRedeliveryWaitsForAHandlerWhoseChannelHasClosed(t *testing.T) {
	q, instance := newRabbitQueue(t), brokertest.NewInstance(t)
	var handled brokertest.Journal
	finish, channel, ended := brokertest.NewGate(t), testkit.Must(q.conn.Channel()), make(chan error, 1)
	slow := testkit.Must(idemamqp.New(instance.Engine, idemamqp.Options{Name: "billing"}, func(_ context.Context, delivery *idemamqp.Delivery) error {
		handled.Add(string(delivery.Body))
		<-finish.Opened
		return nil
	}))
	go func() { ended <- slow.Consume(t.Context(), channel, q.name) }()
	q.Publish("m1", "pay")
	handled.Await(t, 1)
	testkit.Check(channel.Close()) // as the server does to a delivery that takes too long

	stop := brokertest.Start(t, q, instance.Engine, brokertest.Settings{Policy: idem.Policy{Wait: idem.NoWait}}, handled.Handle)
	brokertest.AwaitLogs(t, instance, "in-progress", 2)
	stop()
	brokertest.WantLeft(t, q, 1)
	finish.Open()
	if err := <-ended; !errors.Is(err, amqp.ErrClosed) {
		t.Errorf("the first consumer ended with %v", err)
	}
	claims := instance.Link.Calls("Claim")
	stop = brokertest.Start(t, q, instance.Engine, brokertest.Settings{}, handled.Handle)
	testkit.Eventually(t, "the redelivery", func() bool { return instance.Link.Calls("Claim") > claims })
	brokertest.WantDrained(t, q, stop)
	handled.Want(t, "pay")
}

// deliverOnce has the server drop a message that is returned to the queue.
func (q rabbitQueue) deliverOnce() {
	testkit.Must(q.control.QueueDelete(q.name, false, false, false))
	testkit.Must(q.control.QueueDeclare(q.name, true, false, false, false, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 0}))
}

func TestRabbitMQLeavesWaitingMessagesWithTheServer(t *testing.T) {
	q, engine := newRabbitQueue(t), brokertest.NewInstance(t).Engine
	const count = 5
	for i := range count {
		q.Publish(strconv.Itoa(i), strconv.Itoa(i))
	}
	channel := testkit.Must(q.conn.Channel())
	testkit.Check(channel.Qos(100, 0, false))
	var handled brokertest.Journal
	consumer := testkit.Must(idemamqp.New(engine, idemamqp.Options{Name: "billing"}, func(ctx context.Context, delivery *idemamqp.Delivery) error {
		if left, want := q.Left(), count-1-len(handled.All()); left != want {
			t.Errorf("the server has %d messages that it has not delivered, want %d", left, want)
		}
		return handled.Handle(ctx, string(delivery.Body))
	}))
	brokertest.Background(t, func(ctx context.Context) error { return consumer.Consume(ctx, channel, q.name) })
	handled.Await(t, count)
}

func TestRabbitMQPauseKeepsTheMessageOnEveryKindOfQueue(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			q := newRabbitQueue(t)
			q.name += kind
			testkit.Must(q.control.QueueDeclare(q.name, true, kind == "classic", false, false, amqp.Table{"x-queue-type": kind}))
			q.Publish("", "no id")
			q.Publish("m2", "second")
			var handled brokertest.Journal
			instance := brokertest.NewInstance(t)
			consumer := testkit.Must(idemamqp.New(instance.Engine, idemamqp.Options{Name: "billing", MaxBackoff: idem.Forever},
				func(ctx context.Context, delivery *idemamqp.Delivery) error {
					return handled.Handle(ctx, string(delivery.Body))
				}))
			brokertest.Background(t, func(ctx context.Context) error { return consumer.Consume(ctx, testkit.Must(q.conn.Channel()), q.name) })
			handled.Await(t, 1)
			q.Publish("m3", "third")
			handled.Await(t, 2)
			if deliveries := strings.Count(instance.Logs.String(), "cannot be handled"); deliveries != 1 {
				t.Errorf("the message that is pausing was delivered %d times", deliveries)
			}
		})
	}
}
