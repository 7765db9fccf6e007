package idemwatermill_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq/idemwatermill"
	"github.com/idem/idem/internal/testkit"
)

// route runs a router, and returns a function that publishes m1 and waits until every handler has acknowledged it.
func route(t *testing.T, addHandlers func(*message.Router, message.Subscriber)) (publish func(topic string)) {
	engine := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{}).Engine
	router := testkit.Must(message.NewRouter(message.RouterConfig{}, watermill.NopLogger{}))
	router.AddMiddleware(testkit.Must(idemwatermill.New(engine, idemwatermill.Options{Name: "shop", MaxBackoff: time.Millisecond})))
	broker := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, watermill.NopLogger{})
	addHandlers(router, broker)
	var running sync.WaitGroup
	running.Go(func() { testkit.Check(router.Run(t.Context())) })
	t.Cleanup(running.Wait)
	<-router.Running()
	return func(topic string) { testkit.Check(broker.Publish(topic, message.NewMessage("m1", []byte("A-7")))) }
}

func TestHandlersBehindOneMiddlewareEachHandleAMessageOnce(t *testing.T) {
	var billed, mailed atomic.Int32
	publish := route(t, func(router *message.Router, broker message.Subscriber) {
		router.AddNoPublisherHandler("billing", "orders", broker, func(msg *message.Message) error {
			switch billed.Add(1) {
			case 1:
				msg.Ack()
				return errors.New("it failed after all")
			case 2:
				msg.Nack()
			}
			return nil
		})
		router.AddNoPublisherHandler("mail", "orders", broker, func(*message.Message) error { mailed.Add(1); return nil })
	})
	publish("orders")
	publish("orders")
	if billed.Load() != 3 || mailed.Load() != 1 {
		t.Errorf("billing ran %d times and mail %d times, want two failures and one success each", billed.Load(), mailed.Load())
	}
}

// flakyPublisher fails its first call.
type flakyPublisher struct{ calls chan []*message.Message }

func (p flakyPublisher) Close() error { return nil }

func (p flakyPublisher) Publish(_ string, messages ...*message.Message) error {
	if p.calls <- messages; len(p.calls) == 1 {
		return errors.New("the broker is down")
	}
	return nil
}

func TestMessagesThatWereNotPublishedComeWithTheRedelivery(t *testing.T) {
	var runs atomic.Int32
	publisher := flakyPublisher{make(chan []*message.Message, 2)}
	route(t, func(router *message.Router, broker message.Subscriber) {
		router.AddHandler("billing", "orders", broker, "receipts", publisher, func(msg *message.Message) ([]*message.Message, error) {
			runs.Add(1)
			receipt := message.NewMessage(watermill.NewUUID(), []byte("paid\xff"))
			receipt.SetContext(msg.Context())
			receipt.Metadata.Set("order", "A-7\xff")
			return []*message.Message{receipt, message.NewMessage("", nil)}, nil
		})
	})("orders")
	lost, again := <-publisher.calls, <-publisher.calls
	if runs.Load() != 1 || len(again) != 2 || !again[0].Equals(lost[0]) || !again[1].Equals(lost[1]) {
		t.Errorf("after %d runs it published %+v, and then %+v", runs.Load(), lost, again)
	}
	if err := lost[0].Context().Err(); err != nil {
		t.Errorf("the publisher got a context that had ended: %v", err)
	}
}
