//go:build unix

package brokertest

import (
	"context"
	"errors"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

func stoppingUsesUpNoDeliveryOfTheNextMessages(t *testing.T, q Queue) {
	var handled Journal
	engine := NewInstance(t).Engine
	texts := []string{"a", "b", "c"}
	for _, text := range texts {
		q.Publish(text, text)
	}
	for range texts {
		ctx, stop := context.WithCancel(t.Context())
		count := len(handled.All())
		wait := Background(t, func(context.Context) error {
			return q.Consume(ctx, engine, Settings{}, func(ctx context.Context, text string) error {
				stop()
				return handled.Handle(ctx, text)
			})
		})
		t.Cleanup(stop)
		handled.Await(t, count+1)
		wait()
	}
	handled.Want(t, texts...)
}

func messageBehindARunningCopyKeepsItsDelivery(t *testing.T, q Queue) {
	store := testkit.MemoryStore(t)
	instance, rival := testkit.NewInstance(t, store, idem.Options{}), testkit.NewInstance(t, store, idem.Options{})
	var failed, handled Journal
	failure := NewGate(t)
	q.Publish("m1", "pay")
	rivalCtx, stopRival := context.WithCancel(t.Context())
	defer stopRival()
	Background(t, func(context.Context) error {
		return q.Consume(rivalCtx, rival.Engine, Settings{}, func(_ context.Context, text string) error {
			stopRival()
			failed.Add(text)
			<-failure.Opened
			return errors.New("the bank is closed")
		})
	})
	failed.Await(t, 1)
	Start(t, q, instance.Engine, Settings{Policy: idem.Policy{Wait: idem.NoWait}}, handled.Handle)
	q.Publish("m1", "pay")
	AwaitLogs(t, instance, "in-progress", 4)
	failure.Open()
	handled.Await(t, 1)
	handled.Want(t, "pay")
}
