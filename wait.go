package idem

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	remotePoll = 40 * time.Millisecond
	// A local run wakes its waiters itself. They poll only to see it time out.
	localPoll = 500 * time.Millisecond
)

// watch is one reader of a running record, on behalf of all who wait for it.
type watch struct {
	waiters int // guarded by the table
	poked   chan struct{}
	changed chan struct{} // closed once record and err are set
	record  Record
	err     error
}

type watchTable struct {
	size    atomic.Int64 // lets a run with no duplicates skip the lock
	mu      sync.Mutex
	watches map[ID]*watch
}

// wait returns once a.record has stopped running under its owner.
func (a *arrival) wait() error {
	e := a.engine
	if a.waitUntil == 0 {
		a.waitUntil = e.now() + max(a.policy.Wait, 0)
	}
	left := a.waitUntil - e.now()
	if left <= 0 {
		return errInProgress()
	}
	if !e.waiters.Take(1) {
		return e.overloaded("Too many duplicates are waiting for running requests.")
	}
	defer e.waiters.Add(-1)
	if v, since := a.req.visit, a.waitUntil-left; v != nil {
		defer func() { v.Waited += e.now() - since }()
	}

	w := e.watches.join(e, a.id, a.record.Owner)
	defer e.watches.leave(a.id, w)
	timer := time.NewTimer(left)
	defer timer.Stop()
	select {
	case <-w.changed:
		a.record = w.record
		return w.err
	case <-timer.C:
		return errInProgress()
	case <-a.ctx.Done():
		return a.ctx.Err()
	}
}

func errInProgress() *Error {
	return RetryLater(ErrInProgress, "The first request with this key is still running.", nil)
}

func (t *watchTable) join(e *Engine, id ID, owner Owner) *watch {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := t.watches[id]
	if w == nil {
		w = &watch{poked: make(chan struct{}, 1), changed: make(chan struct{})}
		if t.watches == nil {
			t.watches = make(map[ID]*watch)
		}
		t.watches[id] = w
		t.size.Add(1)
		go e.observe(id, owner, w)
	}
	w.waiters++
	return w
}

func (t *watchTable) leave(id ID, w *watch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.waiters--; w.waiters == 0 {
		t.drop(id, w)
		signal(w.poked)
	}
}

func (t *watchTable) drop(id ID, w *watch) {
	if t.watches[id] != w {
		return
	}
	delete(t.watches, id)
	if t.size.Add(-1) == 0 {
		t.watches = nil // a map never shrinks
	}
}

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

func (t *watchTable) wanted(w *watch) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return w.waiters > 0
}

// observe reads the record until it changes or nobody waits. The first read is
// at once, since a local run may have ended before the watch could be poked.
func (e *Engine) observe(id ID, owner Owner, w *watch) {
	poll := remotePoll
	if owner.mark() == e.mark {
		poll = localPoll
	}
	ticker := time.NewTicker(poll)
	defer ticker.Stop()
	for e.watches.wanted(w) {
		w.record, w.err = e.peek(id)
		if w.err != nil || !runningUnder(owner, w.record) {
			break
		}
		select {
		case <-w.poked:
		case <-ticker.C:
		}
	}
	e.watches.mu.Lock()
	e.watches.drop(id, w)
	e.watches.mu.Unlock()
	close(w.changed)
}

func runningUnder(owner Owner, record Record) bool {
	if record.State != Running || record.Owner != owner {
		return false
	}
	info, err := record.Info()
	return err == nil && info.State == Running
}
