//go:build unix

package brokers_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq/idemwatermill"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/brokertest"
	"github.com/idem/idem/internal/testkit/testserver"
)

const ackWait = time.Second

var server = brokertest.Server{Start: testserver.NATS}

func TestMain(m *testing.M) {
	m.Run()
	server.Stop()
}

func TestSuite(t *testing.T) {
	brokertest.Run(t, brokertest.Broker{
		Address:     server.Address,
		Open:        func(t *testing.T, address, name string) brokertest.Queue { return openStream(t, address, name) },
		DeliverOnce: func(q brokertest.Queue) { q.(stream).deliverOnce() },
	})
}

// stream is consumed by a Watermill router. It is on JetStream, since Watermill's own channel does not outlive a process.
type stream struct {
	t    *testing.T
	js   jetstream.JetStream
	name string
}

func openStream(t *testing.T, address, name string) stream {
	conn := testkit.Must(nats.Connect(address))
	t.Cleanup(conn.Close)
	return stream{t, testkit.Must(jetstream.New(conn)), name}
}

func (s stream) Create() {
	created := testkit.Must(s.js.CreateStream(s.t.Context(), jetstream.StreamConfig{Name: s.name, Subjects: []string{s.name}}))
	testkit.Must(created.CreateConsumer(s.t.Context(), jetstream.ConsumerConfig{Durable: "billing", AckWait: ackWait}))
}

func (s stream) consumer() jetstream.Consumer {
	return testkit.Must(s.js.Consumer(context.Background(), s.name, "billing"))
}

func (s stream) Publish(id, text string) {
	testkit.Must(s.js.PublishMsg(s.t.Context(), &nats.Msg{Subject: s.name, Header: nats.Header{"Id": {id}}, Data: []byte(text)}))
}

// Left takes the lower of two counts, since the server counts a message twice if its subscriber has just gone.
func (s stream) Left() int {
	info := s.consumer().CachedInfo()
	last := testkit.Must(s.js.Stream(s.t.Context(), s.name)).CachedInfo().State.LastSeq
	return min(int(info.NumPending)+info.NumAckPending, int(last-info.AckFloor.Stream))
}

// deliverOnce has the server drop a message after its first delivery.
func (s stream) deliverOnce() {
	testkit.Check(s.js.DeleteConsumer(s.t.Context(), s.name, "billing"))
	testkit.Must(s.js.CreateConsumer(s.t.Context(), s.name, jetstream.ConsumerConfig{Durable: "billing", AckWait: ackWait, MaxDeliver: 1}))
}

func (s stream) Consume(ctx context.Context, engine *idem.Engine, with brokertest.Settings, handler brokertest.TextHandler) error {
	router := testkit.Must(message.NewRouter(message.RouterConfig{}, watermill.NopLogger{}))
	router.AddMiddleware(testkit.Must(idemwatermill.New(engine, brokertest.OptionsFor[*message.Message](with))))
	from := &subscriber{consumer: s.consumer()}
	router.AddNoPublisherHandler("charge", s.name, from, func(msg *message.Message) error { return handler(msg.Context(), string(msg.Payload)) })
	return errors.Join(router.Run(ctx), from.Close())
}

// subscriber passes on one message at a time, and has a nacked one delivered again at once.
type subscriber struct {
	consumer jetstream.Consumer
	running  sync.WaitGroup
}

func (s *subscriber) Subscribe(ctx context.Context, _ string) (<-chan *message.Message, error) {
	out := make(chan *message.Message)
	s.running.Go(func() {
		defer close(out)
		for ctx.Err() == nil {
			if delivered, err := s.consumer.Next(jetstream.FetchMaxWait(200 * time.Millisecond)); err == nil {
				relay(ctx, delivered, out)
			}
		}
	})
	return out, nil
}

func relay(ctx context.Context, delivered jetstream.Msg, out chan<- *message.Message) {
	msg := message.NewMessage(delivered.Headers().Get("Id"), delivered.Data())
	msg.SetContext(ctx)
	for {
		select {
		case out <- msg:
			out = nil
		case <-msg.Acked():
			testkit.Check(delivered.DoubleAck(context.WithoutCancel(ctx)))
			return
		case <-msg.Nacked():
			testkit.Check(delivered.Nak())
			return
		case <-time.After(ackWait / 3):
			if ctx.Err() != nil {
				return
			}
			testkit.Check(delivered.InProgress())
		}
	}
}

func (s *subscriber) Close() error {
	s.running.Wait()
	return nil
}
