package idemsql

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/budget"
)

// turns lets one caller for each id go to the database. Its duplicates in this
// process hold no connection while they wait, and share what it finds.
type turns struct {
	mu      sync.Mutex
	taken   map[idem.ID]*turn
	waiters budget.Budget
}

// turn is guarded by its table. The zero one is that of a call which shares nothing.
type turn struct {
	turns   *turns
	id      idem.ID
	started bool
	outcome *outcome    // made by the first duplicate
	working atomic.Bool // from its claim until it starts to commit or roll back
}

type outcome struct {
	decided chan struct{} // closed once the work is known to be running, or at the end
	ended   chan struct{}
	record  idem.Record
	err     error
}

// await makes t the turn for the id, or else returns the answer, or errRival if the wait is over.
func (ts *turns) await(ctx context.Context, t *turn, id idem.ID, until time.Time) (mine bool, _ idem.Record, _ error) {
	for {
		other := ts.take(t, id)
		if other == nil {
			return true, idem.Record{}, nil
		}
		// Reading a finished record does not count against the wait, which may be none.
		if err := ts.wait(ctx, other, until); err != nil {
			return false, idem.Record{}, err
		} else if other.record.State == idem.Done || errors.Is(other.err, idem.ErrStoreUnavailable) {
			return false, other.record, other.err
		}
	}
}

// take returns what to wait for, if it is someone else's turn.
func (ts *turns) take(t *turn, id idem.ID) *outcome {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	other := ts.taken[id]
	if other == nil {
		t.turns, t.id, ts.taken[id] = ts, id, t
		return nil
	}
	if other.outcome == nil {
		if other.outcome = (&outcome{decided: make(chan struct{}), ended: make(chan struct{})}); other.started {
			close(other.outcome.decided)
		}
	}
	return other.outcome
}

func (ts *turns) wait(ctx context.Context, other *outcome, until time.Time) error {
	if !ts.waiters.Take(1) {
		return idem.RetryLater(idem.ErrOverloaded, "Too many duplicates are waiting for running requests.", nil)
	}
	defer ts.waiters.Add(-1)
	select {
	case <-other.decided:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-other.ended:
		return nil
	default:
	}
	select {
	case <-other.ended:
		return nil
	case <-time.After(time.Until(until)):
		return errRival
	case <-ctx.Done():
		return ctx.Err()
	}
}

// working reports whether the work for the id is running in this process.
func (ts *turns) working(id idem.ID) bool {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return ts.taken[id] != nil && ts.taken[id].working.Load()
}

func (t *turn) running() {
	if t.turns != nil {
		t.turns.mu.Lock()
		defer t.turns.mu.Unlock()
		t.start()
	}
}

func (t *turn) start() {
	if !t.started && t.outcome != nil {
		close(t.outcome.decided)
	}
	t.started = true
}

func (t *turn) end(record idem.Record, err error) {
	if t.turns == nil {
		return
	}
	t.turns.mu.Lock()
	defer t.turns.mu.Unlock()
	if delete(t.turns.taken, t.id); t.outcome != nil {
		t.outcome.record, t.outcome.err = record, err
		close(t.outcome.ended)
	}
	t.start()
}
