package idemmq_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq"
	"github.com/idem/idem/internal/testkit"
)

type (
	message = idemmq.Message
	options = idemmq.Options[message]
)

var (
	m1        = message{Source: "orders", ID: "m1", Payload: []byte("card 4242")}
	errClosed = errors.New("the bank is closed")
)

func itself(m message) message { return m }

// rig is an instance on the memory store, in a bubble.
type rig struct {
	*testing.T
	testkit.Instance
	store idem.Store
}

func inBubble(t *testing.T, test func(rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store := testkit.MemoryStore(t)
		test(rig{t, testkit.NewInstance(t, store, idem.Options{}), store})
	})
}

type consumer struct {
	*idemmq.Consumer[message]
	t *testing.T
}

func newConsumer(t *testing.T, engine *idem.Engine, o options) consumer {
	if o.Name == "" {
		o.Name = "billing"
	}
	return consumer{testkit.Must(idemmq.New(engine, o, itself)), t}
}

func (r rig) consumer(o options) consumer { return newConsumer(r.T, r.Engine, o) }

func (c consumer) deliver(m message, work func(context.Context) error) idemmq.Outcome {
	return c.Handle(c.t.Context(), m, func(ctx context.Context, _ message) ([]byte, error) { return nil, work(ctx) })
}

func (c consumer) mustNotRun(context.Context) error {
	c.t.Error("the handler ran")
	return nil
}

func fail(context.Context) error { return errClosed }

func (c consumer) wantRun(m message) (attempt int) {
	c.t.Helper()
	outcome := c.deliver(m, func(ctx context.Context) error { attempt = idem.Attempt(ctx); return nil })
	if attempt == 0 || outcome.Action != idemmq.Acknowledge || outcome.Duplicate || outcome.Err != nil {
		c.t.Fatalf("want a run, got %+v", outcome)
	}
	return attempt
}

func (c consumer) wantSkip(m message) {
	c.t.Helper()
	if outcome := c.deliver(m, c.mustNotRun); outcome.Action != idemmq.Acknowledge || !outcome.Duplicate {
		c.t.Fatalf("want a duplicate, got %+v", outcome)
	}
}

func (c consumer) wantRetry(m message, work func(context.Context) error, cause error) idemmq.Outcome {
	c.t.Helper()
	outcome := c.deliver(m, work)
	if outcome.Action != idemmq.Retry || outcome.Delay <= 0 || outcome.Err == nil || cause != nil && !errors.Is(outcome.Err, cause) {
		c.t.Fatalf("want a retry for %v, got %+v", cause, outcome)
	}
	return outcome
}
