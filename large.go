package idem

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/idem/idem/backoff"
	"github.com/idem/idem/internal/budget"
)

// LargeResult is the size in bytes above which a store may defer a result. See [DefersLargeResults].
const LargeResult = budget.Small

// DefersLargeResults is for a [Store]. It reports whether the caller of Claim or Get wants to know the size of
// a large result before that is read into memory. If so, and the record is done, is not expired and has a result
// over [LargeResult], the store should return [DeferResult] in place of the record. The engine then waits until it
// has memory for the result, and calls Get with a context that defers nothing.
//
// A store that never defers is correct, but many retries of large results at once can then use up the memory.
func DefersLargeResults(ctx context.Context) bool { return ctx.Value(deferKey{}) != nil }

// DeferResult returns the error with which a store says that it has left a result of about size bytes unread.
func DeferResult(size int64) error {
	return RetryLater(ErrOverloaded, "The stored result is large, and has not been read yet.", deferredResult(size))
}

type deferKey struct{}

// deferring is the parent of the contexts under which a store may defer.
var deferring = context.WithValue(context.Background(), deferKey{}, true)

// deferredResult is the size of a result that was not read.
type deferredResult int64

func (deferredResult) Error() string { return "the result was deferred" }

func deferredSize(err error) (size int64, deferred bool) {
	result, deferred := errors.AsType[deferredResult](err)
	return int64(result), deferred
}

// largeResults limits the memory of results on their way from and to the store. Reads, writes and background
// writes each have their own gate, so that a flood of retries cannot delay storing the result of work that has run.
type largeResults struct {
	reading, writing, rewriting budget.Gate

	mu     sync.Mutex
	queued map[ID]*largeRead // the reads that have not started, which more callers can join
}

// largeRead is one read of a record. It is shared by all callers who asked for the record before the read started.
type largeRead struct {
	id     ID
	cancel context.CancelFunc
	done   chan struct{} // closed once record and err are set
	record Record
	err    error

	users int           // guarded by largeResults.mu
	freed chan struct{} // closed when the last user has gone
}

// readLarge reads a record whose result was deferred. Its memory stays reserved until the caller calls free.
func (e *Engine) readLarge(ctx context.Context, id ID, size int64) (_ Record, free func(), _ error) {
	read := e.joinLargeRead(id, size)
	free = func() { e.large.leave(read) }
	select {
	case <-read.done:
		return read.record, free, read.err
	case <-ctx.Done():
		return Record{}, free, ctx.Err()
	}
}

func (e *Engine) joinLargeRead(id ID, size int64) *largeRead {
	l := &e.large
	l.mu.Lock()
	defer l.mu.Unlock()
	read := l.queued[id]
	if read == nil {
		ctx, cancel := context.WithTimeout(context.Background(), budget.QueueTime)
		read = &largeRead{id: id, cancel: cancel, done: make(chan struct{}), freed: make(chan struct{})}
		if l.queued == nil {
			l.queued = map[ID]*largeRead{}
		}
		l.queued[id] = read
		go e.serveLargeRead(ctx, read, size)
	}
	read.users++
	return read
}

func (e *Engine) serveLargeRead(ctx context.Context, read *largeRead, size int64) {
	leave, err := e.large.reading.Enter(ctx, size)
	e.large.mu.Lock()
	e.large.unqueue(read)
	e.large.mu.Unlock()
	switch {
	case err == nil:
		defer leave()
		read.record, read.err = e.read(context.Background(), &e.calls, read.id)
	case errors.Is(err, context.DeadlineExceeded): // otherwise nobody is waiting any more
		read.err = e.overloaded("Too many large results are being read, and this request was not run.")
	}
	close(read.done)
	<-read.freed
}

func (l *largeResults) leave(read *largeRead) {
	l.mu.Lock()
	defer l.mu.Unlock()
	read.users--
	if read.users == 0 {
		l.unqueue(read)
		read.cancel()
		close(read.freed)
	}
}

func (l *largeResults) unqueue(read *largeRead) {
	if l.queued[read.id] == read {
		delete(l.queued, read.id)
	}
}

// readDeferredResult reads into a.record the whole of a record whose result the store has deferred.
func (a *arrival) readDeferredResult(size int64) (err error) {
	a.record, a.req.freeResult, err = a.engine.readLarge(a.ctx, a.id, size)
	if err != nil || a.record.State != Done {
		a.req.FreeResult()
	}
	return err
}

// FreeResult gives back the memory that was reserved for the result because of HoldResult. It does nothing if none is reserved.
func (r *Request) FreeResult() {
	if r.observation != nil && len(r.observation.Earlier.Result) > LargeResult { // otherwise the observers' copy would keep the result in memory until Leave
		r.observation.Earlier.Result = nil
	}
	if r.freeResult != nil {
		r.freeResult()
		r.freeResult = nil
	}
}

// pendingPoll is how often a waiting large result checks whether the background writes have freed enough of their budget.
const pendingPoll = 50 * time.Millisecond

// awaitWrite waits until a result may go to the store, which copies it, and returns the function to call after the write.
// A write that fails is copied once more, to be retried in the background. While the store is failing, those copies pile up.
// Once they take three quarters of their budget, large results wait here, which leaves the rest of the budget to small ones.
func (e *Engine) awaitWrite(result []byte) (written func()) {
	written = enterGate(&e.large.writing, result)
	for len(result) > LargeResult && e.pending.Used() > e.pending.Limit/4*3 {
		if !backoff.Sleep(e.shutdown.Stopped(), pendingPoll) {
			break
		}
	}
	return written
}

// enterGate waits until the gate admits a large result. A small result passes at once.
func enterGate(gate *budget.Gate, result []byte) (leave func()) {
	if len(result) <= LargeResult {
		return func() {}
	}
	leave, _ = gate.Enter(context.Background(), int64(len(result))) // that context never ends
	return leave
}
