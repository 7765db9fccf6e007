//go:build unix

package idemnats_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq"
	"github.com/idem/idem/idemmq/idemnats"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/brokertest"
	"github.com/idem/idem/internal/testkit/testserver"
)

const (
	ackWait = time.Second
	// duplicateWindow is the least time for which a server drops a second message with one Nats-Msg-Id.
	duplicateWindow = 100 * time.Millisecond
)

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
	created := testkit.Must(s.js.CreateStream(s.t.Context(), jetstream.StreamConfig{Name: s.name, Subjects: []string{s.name}, Duplicates: duplicateWindow}))
	testkit.Must(created.CreateConsumer(s.t.Context(), jetstream.ConsumerConfig{Durable: "billing", AckWait: ackWait}))
}

func (s stream) consumer() jetstream.Consumer {
	return testkit.Must(s.js.Consumer(context.Background(), s.name, "billing"))
}

func (s stream) Publish(id, text string) {
	testkit.Must(s.js.PublishMsg(s.t.Context(), &nats.Msg{Subject: s.name, Header: nats.Header{"Id": {id}}, Data: []byte(text)}))
}

func (s stream) Consume(ctx context.Context, engine *idem.Engine, with brokertest.Settings, handler brokertest.TextHandler) error {
	options := brokertest.OptionsFor[jetstream.Msg](with)
	options.ID = func(msg jetstream.Msg) string { return msg.Headers().Get("Id") }
	return testkit.Must(idemnats.New(engine, options, func(ctx context.Context, msg jetstream.Msg) error {
		return handler(ctx, string(msg.Data()))
	})).Consume(ctx, s.consumer())
}

// Left takes the lower of two counts, since the server counts a message twice if its subscriber has just gone.
func (s stream) Left() int {
	info := s.consumer().CachedInfo()
	last := testkit.Must(s.js.Stream(s.t.Context(), s.name)).CachedInfo().State.LastSeq
	return min(int(info.NumPending)+info.NumAckPending, int(last-info.AckFloor.Stream))
}

func newStream(t *testing.T) stream {
	t.Parallel()
	s := openStream(t, server.Address(t), brokertest.UniqueName())
	s.Create()
	return s
}

// start consumes with the default ids.
func (s stream) start(engine *idem.Engine, with brokertest.Settings, handler idemnats.Handler) (stop func()) {
	consumer := testkit.Must(idemnats.New(engine, brokertest.OptionsFor[jetstream.Msg](with), handler))
	return brokertest.Background(s.t, func(ctx context.Context) error { return consumer.Consume(ctx, s.consumer()) })
}

func recordIn(handled *brokertest.Journal) idemnats.Handler {
	return func(ctx context.Context, msg jetstream.Msg) error { return handled.HandleBytes(ctx, msg.Data()) }
}

func TestNATSSkipsAMessageThatIsPublishedAgainAfterTheServersWindow(t *testing.T) {
	s := newStream(t)
	for range 2 {
		testkit.Eventually(t, "the server to store the message", func() bool {
			return !testkit.Must(s.js.Publish(t.Context(), s.name, []byte("pay"), jetstream.WithMsgID("m1"))).Duplicate
		})
	}
	var handled brokertest.Journal
	brokertest.WantDrained(t, s, s.start(brokertest.NewInstance(t).Engine, brokertest.Settings{}, recordIn(&handled)))
	handled.Want(t, "pay")
}

func TestNATSMessagesWithoutAnIDAreKnownByTheirPlace(t *testing.T) {
	s, engine := newStream(t), brokertest.NewInstance(t).Engine
	var handled brokertest.Journal
	s.Publish("", "pay")
	s.Publish("", "pay")
	brokertest.WantDrained(t, s, s.start(engine, brokertest.Settings{}, recordIn(&handled)))
	handled.Want(t, "pay", "pay")

	testkit.Check(s.js.DeleteConsumer(t.Context(), s.name, "billing"))
	testkit.Must(s.js.CreateConsumer(t.Context(), s.name, jetstream.ConsumerConfig{Durable: "billing"}))
	brokertest.WantDrained(t, s, s.start(engine, brokertest.Settings{}, recordIn(&handled)))
	handled.Want(t, "pay", "pay")

	// A new stream of the same name counts from one again.
	testkit.Check(s.js.DeleteStream(t.Context(), s.name))
	s.Create()
	s.Publish("", "pay")
	brokertest.WantDrained(t, s, s.start(engine, brokertest.Settings{}, recordIn(&handled)))
	handled.Want(t, "pay", "pay", "pay")
}

func TestNATSHandlerMayTakeLongerThanTheAckWait(t *testing.T) {
	s, engine := newStream(t), brokertest.NewInstance(t).Engine
	answers := testkit.Must(s.js.Conn().SubscribeSync("$JS.ACK." + s.name + ".>"))
	var handled brokertest.Journal
	finish := brokertest.NewGate(t)
	stop := s.start(engine, brokertest.Settings{}, func(ctx context.Context, msg jetstream.Msg) error {
		<-finish.Opened
		return handled.HandleBytes(ctx, msg.Data())
	})
	s.Publish("", "pay")
	for range 5 { // which is more than one ack wait
		if answer := testkit.Must(answers.NextMsg(time.Minute)); string(answer.Data) != "+WPI" {
			t.Fatalf("the server was told %s while the handler ran", answer.Data)
		}
	}
	finish.Open()
	brokertest.WantDrained(t, s, stop)
	handled.Want(t, "pay")
}

func TestNATSHandlersOwnAnswersDoNotReachTheServer(t *testing.T) {
	s := newStream(t)
	var handled, causes brokertest.Journal
	s.Publish("", "pay")
	brokertest.WantDrained(t, s, s.start(brokertest.NewInstance(t).Engine, brokertest.Settings{GiveUp: func(cause error) error { causes.Add(cause.Error()); return nil }},
		func(_ context.Context, msg jetstream.Msg) error {
			switch handled.Add(string(msg.Data())) {
			case 1:
				return errors.Join(msg.Ack(), errors.New("it failed after all"))
			case 2:
				return msg.Nak()
			}
			return msg.Term()
		}))
	handled.Want(t, "pay", "pay", "pay")
	causes.Want(t, idemmq.ErrRejected.Error())
}

func TestNATSRefusesAConsumerThatWouldLoseFailures(t *testing.T) {
	s := newStream(t)
	consumer := testkit.Must(idemnats.New(brokertest.NewInstance(t).Engine, idemnats.Options{Name: "billing"}, recordIn(new(brokertest.Journal))))
	for _, policy := range []jetstream.AckPolicy{jetstream.AckAllPolicy, jetstream.AckNonePolicy} {
		from := testkit.Must(s.js.CreateConsumer(t.Context(), s.name, jetstream.ConsumerConfig{Durable: brokertest.UniqueName(), AckPolicy: policy}))
		if err := consumer.Consume(t.Context(), from); err == nil || !strings.Contains(err.Error(), "AckExplicitPolicy") {
			t.Errorf("%v gave %v", policy, err)
		}
	}
}

// deliverOnce has the server drop a message after its first delivery.
func (s stream) deliverOnce() {
	testkit.Check(s.js.DeleteConsumer(s.t.Context(), s.name, "billing"))
	testkit.Must(s.js.CreateConsumer(s.t.Context(), s.name, jetstream.ConsumerConfig{Durable: "billing", AckWait: ackWait, MaxDeliver: 1}))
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
				s.Publish("", strconv.Itoa(i))
			}
			var handled brokertest.Journal
			consumer := testkit.Must(idemnats.New(brokertest.NewInstance(t).Engine, idemnats.Options{Name: "billing"}, func(ctx context.Context, msg jetstream.Msg) error {
				if held := s.consumer().CachedInfo().NumAckPending; held != 1 {
					t.Errorf("the ack wait runs for %d messages while one is handled", held)
				}
				return handled.HandleBytes(ctx, msg.Data())
			}))
			brokertest.WantDrained(t, s, brokertest.Background(t, func(ctx context.Context) error { return consumer.Consume(ctx, s.consumer(), options...) }))
			handled.Want(t, "0", "1", "2", "3", "4")
		})
	}
}
