package idemsql

import (
	"context"
	"errors"
	"sync"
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

type turn struct {
	turns *turns
	id    idem.ID

	once    sync.Once
	decided chan struct{} // closed once the work is known to be running, or at the end
	ended   chan struct{}
	record  idem.Record
	err     error
}

// await returns the turn, or else the answer.
func (ts *turns) await(ctx context.Context, id idem.ID, until time.Time) (*turn, idem.Record, error) {
	for {
		t, mine := ts.take(id)
		if mine {
			return t, idem.Record{}, nil
		}
		// Reading a finished record does not count against the wait, which may be none.
		if err := t.wait(ctx, until); err != nil {
			return nil, idem.Record{}, err
		} else if t.record.State == idem.Done || errors.Is(t.err, idem.ErrStoreUnavailable) {
			return nil, t.record, t.err
		}
	}
}

func (ts *turns) take(id idem.ID) (t *turn, mine bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t = ts.taken[id]; t != nil {
		return t, false
	}
	if ts.taken == nil {
		ts.taken = map[idem.ID]*turn{}
	}
	t = &turn{turns: ts, id: id, decided: make(chan struct{}), ended: make(chan struct{})}
	ts.taken[id] = t
	return t, true
}

func (t *turn) wait(ctx context.Context, until time.Time) error {
	if !t.turns.waiters.Take(1) {
		return idem.RetryLater(idem.ErrOverloaded, "Too many duplicates are waiting for running requests.", nil)
	}
	defer t.turns.waiters.Add(-1)
	select {
	case <-t.decided:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-t.ended:
		return nil
	default:
	}
	select {
	case <-t.ended:
		return nil
	case <-time.After(time.Until(until)):
		return errInProgress()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// running and end do nothing to a nil turn.
func (t *turn) running() {
	if t != nil {
		t.once.Do(func() { close(t.decided) })
	}
}

func (t *turn) end(record idem.Record, err error) {
	if t == nil {
		return
	}
	t.record, t.err = record, err
	t.turns.mu.Lock()
	delete(t.turns.taken, t.id)
	t.turns.mu.Unlock()
	close(t.ended)
	t.running()
}
