package testkit

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/idem/idem"
)

// Events collects what an engine tells its observers.
type Events struct {
	mu   sync.Mutex
	seen []idem.Event
}

// Observe starts to collect.
func Observe(engine *idem.Engine) *Events {
	e := &Events{}
	engine.Observe(idem.Observer{Leave: func(_ context.Context, event *idem.Event) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.seen = append(e.seen, *event)
	}})
	return e
}

// Want expects these outcomes since the last call, in any order, and returns their events.
// A client can have its answer before the observers are told.
func (e *Events) Want(t testing.TB, outcomes ...string) (events []idem.Event) {
	t.Helper()
	Eventually(t, "the events", func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		events, e.seen = append(events, e.seen...), nil
		return len(events) >= len(outcomes)
	})
	var got []string
	for _, event := range events {
		got = append(got, event.Outcome)
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(outcomes))) {
		t.Fatalf("the outcomes are %q, want %q", got, outcomes)
	}
	return events
}
