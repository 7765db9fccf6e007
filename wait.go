package idem

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// remotePoll is how often a record that another process holds is looked at.
	remotePoll = 40 * time.Millisecond
	// localPoll is slower, because a Run in this process wakes its duplicates itself. They poll only to see it time out.
	localPoll = 500 * time.Millisecond
)

// watch lets all duplicates in this process wait for one record, while only one goroutine asks the store or the
// ledger about it. On a store that is a goroutine of the watch's own. On a ledger it is the caller who came first.
type watch struct {
	id      ID
	waiters int // guarded by the table
	poked   chan struct{}

	// confirmed is closed once the work is known to be running, or the watch is over. Only from then on can a
	// duplicate's wait run out, so that a slow read of a finished record is never taken for running work.
	confirmed   chan struct{}
	confirmOnce sync.Once
	// working says that the record's transaction is open in this process.
	working atomic.Bool

	// changed is closed once record and err are set.
	changed chan struct{}
	record  Record
	err     error
}

func newWatch(id ID) *watch {
	return &watch{id: id, poked: make(chan struct{}, 1), confirmed: make(chan struct{}), changed: make(chan struct{})}
}

func (w *watch) confirm() { w.confirmOnce.Do(func() { close(w.confirmed) }) }

// startWaiting fixes the end of the call's wait, unless the call has waited before.
func (a *arrival) startWaiting() {
	if a.waitUntil == 0 {
		a.waitUntil = a.engine.now() + max(a.policy.Wait, 0)
	}
}

// waitForRunningWork returns once the record in a store has stopped running under the owner in a.record.
func (a *arrival) waitForRunningWork() error {
	e := a.engine
	a.startWaiting()
	if a.waitUntil <= e.now() {
		return errInProgress()
	}
	w, first := e.watches.join(a.id)
	if first {
		w.confirm()
		go e.poll(w, a.record.Owner)
	}
	return a.await(w)
}

// await waits on a watch that the call has joined, and leaves in a.record what the watch has found.
func (a *arrival) await(w *watch) error {
	e := a.engine
	defer e.watches.leave(w)
	admitted := e.waiters.Take(1)
	if !admitted {
		return e.overloaded("Too many duplicates are waiting for running requests.")
	}
	defer e.waiters.Add(-1)
	defer a.countWait(e.now())

	select {
	case <-w.confirmed:
	case <-a.ctx.Done():
		return a.ctx.Err()
	}
	timer := time.NewTimer(a.waitUntil - e.now())
	defer timer.Stop()
	select {
	case <-w.changed:
	case <-timer.C:
	case <-a.ctx.Done():
		return a.ctx.Err()
	}
	select {
	case <-w.changed:
		a.record = w.record
		return w.err
	default:
		return errInProgress()
	}
}

// countWait adds the time since start to what the observers are told.
func (a *arrival) countWait(start time.Duration) {
	if v := a.req.observation; v != nil {
		v.Waited += a.engine.now() - start
	}
}

func errInProgress() *Error {
	return RetryLater(ErrInProgress, "The first request with this key is still running.", nil)
}

// poll reads a record until it changes or nobody waits for it. The first read is at once,
// because a Run in this process may have ended before there was a watch to poke.
func (e *Engine) poll(w *watch, owner Owner) {
	interval := remotePoll
	if owner.mark() == e.mark {
		interval = localPoll
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for !e.watches.dropIfUnwanted(w) {
		record, err := e.peek(context.Background(), w.id)
		if err != nil || !runningUnder(owner, record) {
			e.watches.publish(w, record, err)
			return
		}
		select {
		case <-w.poked:
		case <-ticker.C:
		}
	}
}

func runningUnder(owner Owner, record Record) bool {
	if record.State != Running || record.Owner != owner {
		return false
	}
	info, err := record.Info()
	return err == nil && info.State == Running
}

// watchTable holds an engine's watches.
type watchTable struct {
	size    atomic.Int64 // lets a Run that has no duplicates skip the lock
	mu      sync.Mutex
	watches map[ID]*watch
}

// join counts the caller as a waiter for the id. The first caller must see to it that the watch is published.
func (t *watchTable) join(id ID) (w *watch, first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w = t.watches[id]
	first = w == nil
	if first {
		w = newWatch(id)
		if t.watches == nil {
			t.watches = make(map[ID]*watch)
		}
		t.watches[id] = w
		t.size.Add(1)
	}
	w.waiters++
	return w, first
}

func (t *watchTable) leave(w *watch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w.waiters--
	if w.waiters == 0 {
		signal(w.poked)
	}
}

// hasWaiters reports whether anyone but the first caller has joined the watch.
func (t *watchTable) hasWaiters(w *watch) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return w.waiters > 1
}

// publish ends a watch, and wakes its waiters with what it has found.
func (t *watchTable) publish(w *watch, record Record, err error) {
	t.mu.Lock()
	t.drop(w)
	t.mu.Unlock()
	w.record, w.err = record, err
	close(w.changed)
	w.confirm()
}

// dropIfUnwanted removes a watch that nobody waits on, and reports whether it has.
func (t *watchTable) dropIfUnwanted(w *watch) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.waiters == 0 {
		t.drop(w)
	}
	return w.waiters == 0
}

func (t *watchTable) drop(w *watch) {
	if t.watches[w.id] != w {
		return
	}
	delete(t.watches, w.id)
	left := t.size.Add(-1)
	if left == 0 {
		t.watches = nil // a map never shrinks
	}
}

// poke has the record with this id read again at once, if anyone waits for it.
func (t *watchTable) poke(id ID) {
	if t.size.Load() == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if w := t.watches[id]; w != nil {
		signal(w.poked)
	}
}
