//go:build unix

package brokers_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq"
	"github.com/idem/idem/idemmq/idemnats"
	"github.com/idem/idem/internal/testkit"
)

const (
	ackWait = time.Second
	// duplicateWindow is the least time for which a server drops a second message with one Nats-Msg-Id.
	duplicateWindow = 100 * time.Millisecond
)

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

func (s stream) create() {
	created := testkit.Must(s.js.CreateStream(s.t.Context(), jetstream.StreamConfig{Name: s.name, Subjects: []string{s.name}, Duplicates: duplicateWindow}))
	testkit.Must(created.CreateConsumer(s.t.Context(), jetstream.ConsumerConfig{Durable: "billing", AckWait: ackWait}))
}

func (s stream) consumer() jetstream.Consumer {
	return testkit.Must(s.js.Consumer(context.Background(), s.name, "billing"))
}

func (s stream) publish(id, text string) {
	testkit.Must(s.js.PublishMsg(s.t.Context(), &nats.Msg{Subject: s.name, Header: nats.Header{"Id": {id}}, Data: []byte(text)}))
}

func (s stream) consume(ctx context.Context, engine *idem.Engine, with settings, handler textHandler) error {
	options := optionsFor[jetstream.Msg](with)
	options.ID = func(msg jetstream.Msg) string { return msg.Headers().Get("Id") }
	return testkit.Must(idemnats.New(engine, options, func(ctx context.Context, msg jetstream.Msg) error {
		return handler(ctx, string(msg.Data()))
	})).Consume(ctx, s.consumer())
}

// left takes the lower of two counts, since the server counts a message twice if its subscriber has just gone.
func (s stream) left() int {
	info := s.consumer().CachedInfo()
	last := testkit.Must(s.js.Stream(s.t.Context(), s.name)).CachedInfo().State.LastSeq
	return min(int(info.NumPending)+info.NumAckPending, int(last-info.AckFloor.Stream))
}

func newStream(t *testing.T) stream {
	t.Parallel()
	s := openStream(t, natsServer(t), uniqueName())
	s.create()
	return s
}

// start consumes with the default ids.
func (s stream) start(engine *idem.Engine, with settings, handler idemnats.Handler) (stop func()) {
	consumer := testkit.Must(idemnats.New(engine, optionsFor[jetstream.Msg](with), handler))
	return background(s.t, func(ctx context.Context) error { return consumer.Consume(ctx, s.consumer()) })
}

func (j *journal) handleNATS(ctx context.Context, msg jetstream.Msg) error {
	return j.handle(ctx, string(msg.Data()))
}

func TestNATSSkipsAMessageThatIsPublishedAgainAfterTheServersWindow(t *testing.T) {
	s := newStream(t)
	for range 2 {
		testkit.Eventually(t, "the server to store the message", func() bool {
			return !testkit.Must(s.js.Publish(t.Context(), s.name, []byte("pay"), jetstream.WithMsgID("m1"))).Duplicate
		})
	}
	var handled journal
	wantDrained(t, s, s.start(newInstance(t).Engine, settings{}, handled.handleNATS))
	handled.want(t, "pay")
}

func TestNATSMessagesWithoutAnIDAreKnownByTheirPlace(t *testing.T) {
	s, engine := newStream(t), newInstance(t).Engine
	var handled journal
	s.publish("", "pay")
	s.publish("", "pay")
	wantDrained(t, s, s.start(engine, settings{}, handled.handleNATS))
	handled.want(t, "pay", "pay")

	testkit.Check(s.js.DeleteConsumer(t.Context(), s.name, "billing"))
	testkit.Must(s.js.CreateConsumer(t.Context(), s.name, jetstream.ConsumerConfig{Durable: "billing"}))
	wantDrained(t, s, s.start(engine, settings{}, handled.handleNATS))
	handled.want(t, "pay", "pay")

	// A new stream of the same name counts from one again.
	testkit.Check(s.js.DeleteStream(t.Context(), s.name))
	s.create()
	s.publish("", "pay")
	wantDrained(t, s, s.start(engine, settings{}, handled.handleNATS))
	handled.want(t, "pay", "pay", "pay")
}

func TestNATSHandlerMayTakeLongerThanTheAckWait(t *testing.T) {
	s, engine := newStream(t), newInstance(t).Engine
	answers := testkit.Must(s.js.Conn().SubscribeSync("$JS.ACK." + s.name + ".>"))
	var handled journal
	finish := newGate(t)
	stop := s.start(engine, settings{}, func(ctx context.Context, msg jetstream.Msg) error {
		<-finish.opened
		return handled.handleNATS(ctx, msg)
	})
	s.publish("", "pay")
	for range 5 { // which is more than one ack wait
		if answer := testkit.Must(answers.NextMsg(time.Minute)); string(answer.Data) != "+WPI" {
			t.Fatalf("the server was told %s while the handler ran", answer.Data)
		}
	}
	finish.open()
	wantDrained(t, s, stop)
	handled.want(t, "pay")
}

func TestNATSHandlersOwnAnswersDoNotReachTheServer(t *testing.T) {
	s := newStream(t)
	var handled, causes journal
	s.publish("", "pay")
	wantDrained(t, s, s.start(newInstance(t).Engine, settings{giveUp: func(cause error) error { causes.add(cause.Error()); return nil }},
		func(_ context.Context, msg jetstream.Msg) error {
			switch handled.add(string(msg.Data())) {
			case 1:
				return errors.Join(msg.Ack(), errors.New("it failed after all"))
			case 2:
				return msg.Nak()
			}
			return msg.Term()
		}))
	handled.want(t, "pay", "pay", "pay")
	causes.want(t, idemmq.ErrRejected.Error())
}

func TestNATSRefusesAConsumerThatWouldLoseFailures(t *testing.T) {
	s := newStream(t)
	consumer := testkit.Must(idemnats.New(newInstance(t).Engine, idemnats.Options{Name: "billing"}, new(journal).handleNATS))
	for _, policy := range []jetstream.AckPolicy{jetstream.AckAllPolicy, jetstream.AckNonePolicy} {
		from := testkit.Must(s.js.CreateConsumer(t.Context(), s.name, jetstream.ConsumerConfig{Durable: uniqueName(), AckPolicy: policy}))
		if err := consumer.Consume(t.Context(), from); err == nil || !strings.Contains(err.Error(), "AckExplicitPolicy") {
			t.Errorf("%v gave %v", policy, err)
		}
	}
}
