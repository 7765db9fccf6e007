//go:build unix

package brokers_test

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq/idemwatermill"
	"github.com/idem/idem/internal/testkit"
)

// routedStream is a Watermill router on JetStream, since Watermill's own channel does not outlive a process.
type routedStream struct{ stream }

func (s routedStream) consume(ctx context.Context, engine *idem.Engine, with settings, handler textHandler) error {
	router := testkit.Must(message.NewRouter(message.RouterConfig{}, watermill.NopLogger{}))
	router.AddMiddleware(testkit.Must(idemwatermill.New(engine, optionsFor[*message.Message](with))))
	from := &subscriber{consumer: s.consumer()}
	router.AddConsumerHandler("charge", s.name, from, func(msg *message.Message) error { return handler(msg.Context(), string(msg.Payload)) })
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
	msg := message.NewMessageWithContext(ctx, delivered.Headers().Get("Id"), delivered.Data())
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
