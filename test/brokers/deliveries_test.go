//go:build unix

package brokers_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq/idemamqp"
	"github.com/idem/idem/idemmq/idemkafka"
	"github.com/idem/idem/idemmq/idemnats"
	"github.com/idem/idem/internal/testkit"
)

// deliverOnce has the server drop a message after its first delivery.
func (s stream) deliverOnce() {
	testkit.Check(s.js.DeleteConsumer(s.t.Context(), s.name, "billing"))
	testkit.Must(s.js.CreateConsumer(s.t.Context(), s.name, jetstream.ConsumerConfig{Durable: "billing", AckWait: ackWait, MaxDeliver: 1}))
}

// deliverOnce has the server drop a message that is returned to the queue.
func (q rabbitQueue) deliverOnce() {
	testkit.Must(q.control.QueueDelete(q.name, false, false, false))
	testkit.Must(q.control.QueueDeclare(q.name, true, false, false, false, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 0}))
}

// onEachThatCounts runs a test on the brokers that count deliveries, with a limit of one.
func onEachThatCounts(t *testing.T, test func(*testing.T, queue)) {
	t.Parallel()
	for _, b := range brokers {
		if b.name == "kafka" {
			continue
		}
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			q := b.open(t, b.address(t), uniqueName())
			q.create()
			q.(interface{ deliverOnce() }).deliverOnce()
			test(t, q)
		})
	}
}

func TestStoppingUsesUpNoDeliveryOfTheNextMessages(t *testing.T) {
	onEachThatCounts(t, func(t *testing.T, q queue) {
		var handled journal
		engine := newInstance(t).Engine
		texts := []string{"a", "b", "c"}
		for _, text := range texts {
			q.publish(text, text)
		}
		for range texts {
			ctx, stop := context.WithCancel(t.Context())
			count := len(handled.all())
			wait := background(t, func(context.Context) error {
				return q.consume(ctx, engine, settings{}, func(ctx context.Context, text string) error {
					stop()
					return handled.handle(ctx, text)
				})
			})
			t.Cleanup(stop)
			handled.await(t, count+1)
			wait()
		}
		handled.want(t, texts...)
	})
}

func TestMessageBehindARunningCopyKeepsItsDelivery(t *testing.T) {
	onEachThatCounts(t, func(t *testing.T, q queue) {
		store := testkit.MemoryStore(t)
		instance, rival := testkit.NewInstance(t, store, idem.Options{}), testkit.NewInstance(t, store, idem.Options{})
		var failed, handled journal
		failure := newGate(t)
		q.publish("m1", "pay")
		rivalCtx, stopRival := context.WithCancel(t.Context())
		defer stopRival()
		background(t, func(context.Context) error {
			return q.consume(rivalCtx, rival.Engine, settings{}, func(_ context.Context, text string) error {
				stopRival()
				failed.add(text)
				<-failure.opened
				return errors.New("the bank is closed")
			})
		})
		failed.await(t, 1)
		start(t, q, instance.Engine, settings{policy: idem.Policy{Wait: idem.NoWait}}, handled.handle)
		q.publish("m1", "pay")
		awaitLogs(t, instance, "in-progress", 4)
		failure.open()
		handled.await(t, 1)
		handled.want(t, "pay")
	})
}

func TestNATSLeavesWaitingMessagesWithTheServer(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]jetstream.PullMessagesOpt{
		"no options":    nil,
		"another":       {jetstream.PullExpiry(ackWait)},
		"many messages": {jetstream.PullMaxMessages(100), jetstream.PullThresholdMessages(50)},
		"many bytes":    {jetstream.PullMaxBytes(1 << 20)},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStream(t)
			const count = 5
			for i := range count {
				s.publish("", strconv.Itoa(i))
			}
			var handled journal
			consumer := testkit.Must(idemnats.New(newInstance(t).Engine, idemnats.Options{Name: "billing"}, func(ctx context.Context, msg jetstream.Msg) error {
				if held := s.consumer().CachedInfo().NumAckPending; held != 1 {
					t.Errorf("the ack wait runs for %d messages while one is handled", held)
				}
				return handled.handleNATS(ctx, msg)
			}))
			wantDrained(t, s, background(t, func(ctx context.Context) error { return consumer.Consume(ctx, s.consumer(), options...) }))
			handled.want(t, "0", "1", "2", "3", "4")
		})
	}
}

func TestRabbitMQLeavesWaitingMessagesWithTheServer(t *testing.T) {
	q, engine := newRabbitQueue(t), newInstance(t).Engine
	const count = 5
	for i := range count {
		q.publish(strconv.Itoa(i), strconv.Itoa(i))
	}
	channel := testkit.Must(q.conn.Channel())
	testkit.Check(channel.Qos(100, 0, false))
	var handled journal
	consumer := testkit.Must(idemamqp.New(engine, idemamqp.Options{Name: "billing"}, func(ctx context.Context, delivery *idemamqp.Delivery) error {
		if left, want := q.left(), count-1-len(handled.all()); left != want {
			t.Errorf("the server has %d messages that it has not delivered, want %d", left, want)
		}
		return handled.handle(ctx, string(delivery.Body))
	}))
	background(t, func(ctx context.Context) error { return consumer.Consume(ctx, channel, q.name) })
	handled.await(t, count)
}

func TestRabbitMQPauseKeepsTheMessageOnEveryKindOfQueue(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			q := newRabbitQueue(t)
			q.name += kind
			testkit.Must(q.control.QueueDeclare(q.name, true, kind == "classic", false, false, amqp.Table{"x-queue-type": kind}))
			q.publish("", "no id")
			q.publish("m2", "second")
			var handled journal
			instance := newInstance(t)
			consumer := testkit.Must(idemamqp.New(instance.Engine, idemamqp.Options{Name: "billing", MaxBackoff: idem.Forever},
				func(ctx context.Context, delivery *idemamqp.Delivery) error {
					return handled.handle(ctx, string(delivery.Body))
				}))
			background(t, func(ctx context.Context) error { return consumer.Consume(ctx, testkit.Must(q.conn.Channel()), q.name) })
			handled.await(t, 1)
			q.publish("m3", "third")
			handled.await(t, 2)
			if deliveries := strings.Count(instance.Logs.String(), "cannot be handled"); deliveries != 1 {
				t.Errorf("the message that is pausing was delivered %d times", deliveries)
			}
		})
	}
}

// A share group is the one kind of Kafka consumer whose deliveries are counted.
func TestKafkaRefusesAShareGroup(t *testing.T) {
	p := newTopic(t)
	consumer := kafkaConsumer(newInstance(t).Engine, idemkafka.Options{Name: "billing"}, new(journal).handle)
	err := consumer.Consume(t.Context(), kgo.SeedBrokers(p.address), kgo.ConsumeTopics(p.name), kgo.ShareGroup("billing"))
	if err == nil || !strings.Contains(err.Error(), "kgo.ConsumerGroup") {
		t.Errorf("it ended with %v", err)
	}
}
