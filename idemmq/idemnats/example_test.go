//go:build unix

package idemnats_test

import (
	"context"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq/idemnats"
	"github.com/idem/idem/internal/testkit/brokertest"
)

// The code in the docs needs a broker, so it runs from tests, which can be skipped, and not from Example functions.

type biller func(ctx context.Context, order []byte) error

func onNATS(ctx context.Context, engine *idem.Engine, orders jetstream.Consumer, bill biller) error {
	consumer, err := idemnats.New(engine, idemnats.Options{Name: "billing"}, func(ctx context.Context, msg jetstream.Msg) error {
		return bill(ctx, msg.Data())
	})
	if err != nil {
		return err
	}
	return consumer.Consume(ctx, orders)
}

func TestExampleOnNATS(t *testing.T) {
	s, engine := newStream(t), brokertest.NewInstance(t).Engine
	var billed brokertest.Journal
	s.Publish("", "A-7")
	brokertest.WantDrained(t, s, brokertest.Background(t, func(ctx context.Context) error { return onNATS(ctx, engine, s.consumer(), billed.HandleBytes) }))
	billed.Want(t, "A-7")
}
