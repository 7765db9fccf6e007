package lock_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/storekit/lockqueue"
)

var errCut = errors.New("the link is cut")

// fault stands between a change and the back end, which deliver reaches.
type fault func(ctx context.Context, change lock.Change, deliver func() (lock.Outcome, error)) (lock.Outcome, error)

func down(context.Context, lock.Change, func() (lock.Outcome, error)) (lock.Outcome, error) {
	return lock.Outcome{}, errCut
}

func hung(ctx context.Context, _ lock.Change, _ func() (lock.Outcome, error)) (lock.Outcome, error) {
	<-ctx.Done()
	return lock.Outcome{}, ctx.Err()
}

// process is a locker with its own, breakable, link to the back end.
type process struct {
	*lock.Locker
	backend lock.Backend
	logs    testkit.Log
	calls   atomic.Int64
	deaf    bool
	fault   atomic.Pointer[fault]
}

func (p *process) set(f fault) { p.fault.Store(&f) }

func (p *process) ChangeLock(ctx context.Context, change lock.Change) (lock.Outcome, error) {
	p.calls.Add(1)
	deliver := func() (lock.Outcome, error) { return p.backend.ChangeLock(ctx, change) }
	if f := p.fault.Load(); f != nil && *f != nil {
		return (*f)(ctx, change, deliver)
	}
	return deliver()
}

func (p *process) WatchLock(id lock.ID, wake func(lock.Owner)) func() {
	if p.deaf {
		return func() {}
	}
	return p.backend.WatchLock(id, wake)
}

// world runs in a bubble, which fails the test if a goroutine lives on.
type world struct {
	*testing.T
	backend lock.Backend
	a, b    *process
	callers sync.WaitGroup
}

func inWorld(t *testing.T, policy lock.Policy, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, backend: lockqueue.NewMemory()}
		w.a, w.b = w.start(lock.Options{Policy: policy}), w.start(lock.Options{Policy: policy})
		test(w)
		w.callers.Wait()
	})
}

func (w *world) start(options lock.Options) *process {
	p := &process{backend: w.backend}
	options.Logger = p.logs.Logger()
	p.Locker = testkit.Must(lock.New(p, options))
	w.Cleanup(func() {
		p.set(nil)
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if err := p.Shutdown(ctx); err != nil {
			w.Error(err)
		}
	})
	return p
}

func (w *world) take(p *process) *lock.Lock {
	w.Helper()
	held, err := p.Lock(w.Context(), "tea")
	if err != nil {
		w.Fatal(err)
	}
	return held
}

func (w *world) want(err, target error) {
	w.Helper()
	if !errors.Is(err, target) {
		w.Fatalf("got %v, want %v", err, target)
	}
}

func (w *world) isFree() bool {
	held, err := w.start(lock.Options{}).TryLock(w.Context(), "tea")
	return err == nil && held.Unlock() == nil
}

func (w *world) wantFree(want bool) {
	w.Helper()
	if w.isFree() != want {
		w.Fatalf("want that the lock's being free is %v", want)
	}
}

func (w *world) wantSince(start time.Time, least, most time.Duration) {
	w.Helper()
	if took := time.Since(start); took < least || took > most {
		w.Fatalf("it took %v, want %v to %v", took, least, most)
	}
}

func failureOf[T any](_ T, err error) error { return err }
