//go:build unix

package main

import (
	"context"
	"hash/maphash"
	"net/http"
	"time"

	watermill "github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq"
	"github.com/idem/idem/idemmq/idemamqp"
	"github.com/idem/idem/idemmq/idemkafka"
	"github.com/idem/idem/idemmq/idemnats"
	"github.com/idem/idem/idemmq/idemwatermill"
)

// consumerAllowance is how many times the overhead of idemhttp a consumer may add.
const consumerAllowance = 1.3

// deliverer hands one caller's messages to handle, through a consumer on engine, or bare if that is nil.
// It reports whether the message was acknowledged.
type deliverer func(engine *idem.Engine, handle func(payload []byte)) func(id string, payload []byte) bool

// consumerRows compare what each consumer adds to its bare handler with a bound: what idemhttp adds to its own, times the allowance.
func consumerRows() (rows []row) {
	for _, broker := range []struct {
		name    string
		deliver deliverer
	}{{"core", throughCore}, {"nats", throughNATS}, {"rabbitmq", throughRabbitMQ}, {"kafka", throughKafka}, {"watermill", throughWatermill}} {
		for _, size := range []struct {
			name string
			load func() load
		}{
			{"300B", func() load { return load{callers: standardCallers, body: standardRequest, count: 512_000} }},
			{"1MiB", func() load { return load{callers: 8, body: largeJSON(1 << 20), count: 400} }},
		} {
			added := func(bare, guarded side) float64 {
				l := size.load()
				bareTime := 1e9 / l.rate(bare)
				return 1e9/l.rate(guarded) - bareTime
			}
			name := "consumer/" + broker.name + "/" + size.name
			rows = append(rows, row{
				name: name, unit: "ns/op", lowerWins: true, target: 1,
				idem: isolated(name+" idem", func() float64 { return added(broker.deliver.bare(), broker.deliver.guarded()) }),
				peer: isolated(name+" peer", func() float64 { return consumerAllowance * added(bareHTTP(), guardedHTTP(openStore("memory:"))) }),
			})
		}
	}
	return rows
}

func (d deliverer) bare() side { return d.on(nil, func() {}) }

func (d deliverer) guarded() side {
	store := openStore("memory:")
	engine := must(idem.New(store, idem.Options{}))
	return d.on(engine, func() {
		check(engine.Shutdown(context.Background()))
		check(store.Close())
	})
}

// on dresses an acknowledgement as the response that a load expects.
func (d deliverer) on(engine *idem.Engine, stop func()) side {
	s := &service{}
	return side{service: s, unguarded: engine == nil, close: stop, newSender: func() sender {
		response := append([]byte{}, standardResponse...)
		deliver := d(engine, func(payload []byte) { response = s.work(response[:0], payload) })
		return func(id string, payload []byte) (int, []byte) {
			if !deliver(id, payload) {
				return http.StatusServiceUnavailable, nil
			}
			copy(response[keyAt:], id)
			return http.StatusCreated, response
		}
	}}
}

func throughCore(engine *idem.Engine, handle func([]byte)) func(string, []byte) bool {
	if engine == nil {
		return func(_ string, payload []byte) bool { handle(payload); return true }
	}
	consumer := must(idemmq.New(engine, idemmq.Options[idemmq.Message]{Name: "billing"}, func(m idemmq.Message) idemmq.Message { return m }))
	var work idemmq.Work[idemmq.Message] = func(_ context.Context, m idemmq.Message) ([]byte, error) { handle(m.Payload); return nil, nil }
	return func(id string, payload []byte) bool {
		return consumer.Handle(context.Background(), idemmq.Message{Source: "orders", ID: id, Payload: payload}, work).Action == idemmq.Acknowledge
	}
}

// directMsg is a JetStream message with no connection behind it. The client's own code reads its reply subject.
type directMsg struct {
	jetstream.Msg
	raw   nats.Msg
	acked bool
}

func (m *directMsg) Data() []byte                    { return m.raw.Data }
func (m *directMsg) Headers() nats.Header            { return m.raw.Header }
func (m *directMsg) Subject() string                 { return m.raw.Subject }
func (m *directMsg) DoubleAck(context.Context) error { m.acked = true; return nil }

func (m *directMsg) Metadata() (*jetstream.MsgMetadata, error) {
	meta := must(m.raw.Metadata())
	return &jetstream.MsgMetadata{Stream: meta.Stream, Sequence: jetstream.SequencePair{Stream: meta.Sequence.Stream}, Timestamp: meta.Timestamp}, nil
}

func throughNATS(engine *idem.Engine, handle func([]byte)) func(string, []byte) bool {
	ctx, ids := context.Background(), make([]string, 1)
	msg := &directMsg{raw: nats.Msg{
		Subject: "orders.placed", Reply: "$JS.ACK.orders.billing.1.4711.4711.1798906618000000000.0",
		Header: nats.Header{jetstream.MsgIDHeader: ids}, Sub: &nats.Subscription{},
	}}
	receive := func() { handle(msg.Data()); check(msg.DoubleAck(ctx)) }
	if engine != nil {
		consumer := must(idemnats.New(engine, idemnats.Options{Name: "billing"}, func(_ context.Context, msg jetstream.Msg) error { handle(msg.Data()); return nil }))
		receive = func() { consumer.Handle(ctx, msg, 0) }
	}
	return func(id string, payload []byte) bool {
		ids[0], msg.raw.Data, msg.acked = id, payload, false
		receive()
		return msg.acked
	}
}

// directChannel takes acknowledgements with no connection behind it.
type directChannel struct {
	amqp.Acknowledger
	acked bool
}

func (c *directChannel) Ack(uint64, bool) error { c.acked = true; return nil }

func throughRabbitMQ(engine *idem.Engine, handle func([]byte)) func(string, []byte) bool {
	channel := &directChannel{}
	receive := func(delivery amqp.Delivery) { handle(delivery.Body); check(delivery.Ack(false)) }
	if engine != nil {
		consumer := must(idemamqp.New(engine, idemamqp.Options{Name: "billing"}, func(_ context.Context, delivery *idemamqp.Delivery) error { handle(delivery.Body); return nil }))
		receive = func(delivery amqp.Delivery) { consumer.Handle(context.Background(), "orders", delivery) }
	}
	return func(id string, payload []byte) bool {
		channel.acked = false
		receive(amqp.Delivery{Acknowledger: channel, Exchange: "shop", RoutingKey: "orders.placed", MessageId: id, Body: payload})
		return channel.acked
	}
}

func throughKafka(engine *idem.Engine, handle func([]byte)) func(string, []byte) bool {
	var receive idemkafka.Handler = func(_ context.Context, record *kgo.Record) error { handle(record.Value); return nil }
	if engine != nil {
		receive = must(idemkafka.New(engine, idemkafka.Options{Name: "billing"}, receive)).Handle
	}
	record := &kgo.Record{Topic: "orders", Key: []byte("cus_NffrFeUfNV2Hib"), Timestamp: time.Now()}
	return func(id string, payload []byte) bool {
		// A record is known by its offset, so each id stands for one.
		record.Offset, record.Value = int64(maphash.String(offsetSeed, id)>>1), payload
		return receive(context.Background(), record) == nil
	}
}

var offsetSeed = maphash.MakeSeed()

func throughWatermill(engine *idem.Engine, handle func([]byte)) func(string, []byte) bool {
	var receive watermill.HandlerFunc = func(msg *watermill.Message) ([]*watermill.Message, error) { handle(msg.Payload); return nil, nil }
	if engine != nil {
		receive = must(idemwatermill.New(engine, idemwatermill.Options{Name: "billing"}))(receive)
	}
	msg := watermill.NewMessage("", nil)
	return func(id string, payload []byte) bool {
		msg.UUID, msg.Payload = id, payload
		_, err := receive(msg)
		return err == nil
	}
}
