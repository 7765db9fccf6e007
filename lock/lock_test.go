package lock_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/lock"
)

func TestTryAndWaitHaveTheirLimits(t *testing.T) {
	inWorld(t, lock.Policy{}, func(w *world) {
		held := w.take(w.a)
		for _, p := range []*process{w.a, w.b} {
			start := time.Now()
			w.want(failureOf(p.TryLock(w.Context(), "tea")), idem.ErrLockBusy)
			w.wantSince(start, 0, 0)
			w.want(p.Do(w.Context(), "tea", func(context.Context) error { panic("the work ran") }), idem.ErrLockBusy)
			w.wantSince(start, 5*time.Second, 5*time.Second)
			ctx, cancel := context.WithTimeout(w.Context(), time.Second)
			w.want(failureOf(p.Lock(ctx, "tea")), context.DeadlineExceeded)
			cancel()
		}
		w.want(held.Unlock(), nil)
		synctest.Wait()
		w.wantFree(true) // those who gave up have left the queue
		for range 100 {
			w.want(testkit.Must(w.a.TryLock(w.Context(), "tea")).Unlock(), nil)
		}
	})
}

func TestBadInputIsRefused(t *testing.T) {
	inWorld(t, lock.Policy{}, func(w *world) {
		for _, name := range []string{"", " \t\n"} {
			w.want(failureOf(w.a.Lock(w.Context(), name)), idem.ErrKeyMissing)
		}
		for _, policy := range []lock.Policy{{Lease: time.Millisecond}, {Lease: -time.Second}, {Lease: idem.Forever}, {Wait: -time.Second}, {Grace: -1}, {Grace: idem.Forever}, {Hold: -1}, {Hold: idem.Forever}} {
			if failureOf(lock.New(w.backend, lock.Options{Policy: policy})) == nil || failureOf(w.a.With(policy).Lock(w.Context(), "tea")) == nil {
				w.Errorf("%+v was taken", policy)
			}
		}
		if failureOf(lock.New(nil, lock.Options{})) == nil || w.a.calls.Load() > 0 {
			w.Error("a nil back end was taken, or bad input reached the back end")
		}
	})
}

func TestNamesAndNamespacesAreExact(t *testing.T) {
	inWorld(t, lock.Policy{Wait: idem.NoWait}, func(w *world) {
		for _, pair := range [][2]string{{"", "tea"}, {"", "Tea"}, {"", "tea "}, {"t", "ea"}, {"tea", "tea"}} {
			defer testkit.Must(w.start(lock.Options{Namespace: pair[0]}).TryLock(w.Context(), pair[1])).Unlock() //nolint:errcheck // it is held
		}
		w.wantFree(false)
	})
}

func TestWaitersOfAllProcessesAreServedInOrder(t *testing.T) {
	for _, deaf := range []bool{false, true} {
		inWorld(t, lock.Policy{Wait: idem.Forever}, func(w *world) {
			random := rand.New(rand.NewPCG(1, 2))
			processes := []*process{w.a, w.b, w.start(lock.Options{Policy: w.a.Policy()})}
			for _, p := range processes {
				p.deaf = deaf
			}
			first := w.take(w.a)
			var served []int
			var mu sync.Mutex
			for i := range 300 {
				p := processes[random.IntN(len(processes))]
				w.callers.Go(func() {
					testkit.Check(p.Do(w.Context(), "tea", func(context.Context) error {
						mu.Lock()
						defer mu.Unlock()
						served = append(served, i)
						return nil
					}))
				})
				time.Sleep(10 * time.Millisecond)
			}
			start := time.Now()
			w.want(first.Unlock(), nil)
			w.callers.Wait()
			if len(served) != 300 || !slices.IsSorted(served) {
				w.Fatalf("served in the order %v", served)
			} else if !deaf {
				w.wantSince(start, 0, 0) // nobody needed to poll
			}
		})
	}
}

func TestManyWaitersCostTheBackEndNoMoreThanOne(t *testing.T) {
	inWorld(t, lock.Policy{Wait: time.Second}, func(w *world) {
		held := w.take(w.a)
		for range 5000 {
			w.callers.Go(func() { w.want(failureOf(w.b.Lock(w.Context(), "tea")), idem.ErrLockBusy) })
		}
		time.Sleep(900 * time.Millisecond)
		if w.b.calls.Load() > 50 {
			w.Errorf("%d calls", w.b.calls.Load())
		}
		w.callers.Wait()
		w.want(held.Unlock(), nil)
	})
}

func TestWaiterOutlastsSeveralLeasesAndGetsAWholeOne(t *testing.T) {
	for _, sameProcess := range []bool{true, false} {
		inWorld(t, lock.Policy{Lease: time.Second, Wait: 10 * time.Second}, func(w *world) {
			first, start := w.take(w.a), time.Now()
			time.AfterFunc(4*time.Second, func() { testkit.Check(first.Unlock()) })
			waiter := map[bool]*process{true: w.a, false: w.b}[sameProcess]
			second := w.take(waiter)
			w.wantSince(start, 4*time.Second, 4*time.Second)
			waiter.set(down)
			<-second.Context().Done()
			w.wantSince(start, 4900*time.Millisecond, 4900*time.Millisecond)
			time.Sleep(99 * time.Millisecond)
			w.wantFree(false)
			time.Sleep(time.Millisecond)
			w.wantFree(true)
			if second.Token() <= first.Token() {
				w.Error("the token did not rise")
			}
		})
	}
}

func TestFixedLeaseEndsTheContextBeforeItLapses(t *testing.T) {
	inWorld(t, lock.Policy{Lease: 10 * time.Second, Fixed: true}, func(w *world) {
		start := time.Now()
		w.want(w.a.Do(w.Context(), "tea", func(ctx context.Context) error {
			<-ctx.Done()
			w.wantSince(start, 9*time.Second, 9*time.Second)
			w.want(context.Cause(ctx), lock.ErrLost)
			w.wantFree(false)
			next := w.take(w.a)
			w.wantSince(start, 10*time.Second, 10100*time.Millisecond)
			time.Sleep(5 * time.Second)
			w.want(next.Check(w.Context()), nil) // which must not renew
			time.Sleep(5 * time.Second)
			w.wantFree(true)
			return nil
		}), lock.ErrLost)
	})
}

func TestReentryKeepsTheTokenAndTheLockUntilTheLastUnlock(t *testing.T) {
	inWorld(t, lock.Policy{Wait: idem.NoWait}, func(w *world) {
		outer := w.take(w.a)
		other := testkit.Must(w.a.Lock(outer.Context(), "pot"))
		detached := context.WithoutCancel(other.Context())
		inner := testkit.Must(w.a.With(lock.Policy{Fixed: true}).Lock(detached, "tea"))
		if inner.Token() != outer.Token() || lock.Token(inner.Context()) != outer.Token() || lock.Token(other.Context()) != other.Token() || lock.Token(w.Context()) != 0 {
			w.Error("the tokens are mixed up")
		}
		w.want(failureOf(w.b.Lock(outer.Context(), "tea")), idem.ErrLockBusy)
		w.want(errors.Join(other.Unlock(), outer.Unlock(), outer.Unlock()), nil)
		time.Sleep(time.Hour)
		w.wantFree(false)
		if outer.Held() || !inner.Held() || outer.Context().Err() == nil || inner.Context().Err() != nil {
			w.Error("the two entries do not end by themselves")
		}
		w.want(inner.Unlock(), nil)
		// A context that has outlived its lock does not re-enter.
		again := testkit.Must(w.a.Lock(detached, "tea"))
		w.want(again.Unlock(), nil)
		if again.Token() <= outer.Token() {
			w.Error("the token did not rise")
		}
	})
}

func TestDoUnlocksAfterAnErrorOrAPanic(t *testing.T) {
	inWorld(t, lock.Policy{}, func(w *world) {
		w.want(w.a.Do(w.Context(), "tea", func(context.Context) error { return errCut }), errCut)
		defer func() { w.wantFree(recover() != nil) }()
		_ = w.a.Do(w.Context(), "tea", func(context.Context) error { panic("boom") })
	})
}

func TestCallerThatIsCancelledKeepsTheLockUntilItUnlocks(t *testing.T) {
	inWorld(t, lock.Policy{}, func(w *world) {
		ctx, cancel := context.WithCancel(w.Context())
		held := testkit.Must(w.a.Lock(ctx, "tea"))
		cancel()
		time.Sleep(time.Hour)
		w.want(held.Context().Err(), context.Canceled)
		w.wantFree(false)
		w.want(held.Unlock(), nil)
	})
}

func TestAbandonedLockLapses(t *testing.T) {
	inWorld(t, lock.Policy{Wait: time.Hour}, func(w *world) {
		start, held := time.Now(), w.take(w.a)
		held.Abandon()
		w.want(held.Unlock(), nil)
		w.want(w.take(w.a).Unlock(), nil)
		w.wantSince(start, 30*time.Second, 30100*time.Millisecond)
	})
}

func TestGraceDelaysOnlyALockThatWasNotUnlocked(t *testing.T) {
	inWorld(t, lock.Policy{Wait: time.Hour, Lease: 3 * time.Second, Grace: time.Minute}, func(w *world) {
		w.want(w.take(w.a).Unlock(), nil)
		w.wantFree(true)

		for _, heldFor := range []time.Duration{0, 10 * time.Minute} {
			held := w.take(w.a)
			time.Sleep(heldFor)
			synctest.Wait()
			lastRenewal := time.Now()
			w.a.set(down)
			<-held.Context().Done()
			w.wantSince(lastRenewal, 2700*time.Millisecond, 2700*time.Millisecond)
			w.want(w.take(w.b).Unlock(), nil)
			w.wantSince(lastRenewal, 63*time.Second, 63100*time.Millisecond)
			w.a.set(nil)
		}
	})
}

func TestHoldKeepsTheLockUntilItsEndAndNoLonger(t *testing.T) {
	for _, test := range []struct{ hold, work, free time.Duration }{
		{hold: 5 * time.Second, work: time.Second, free: 5 * time.Second}, // shorter than the lease
		{hold: time.Minute, work: 55 * time.Second, free: time.Minute},    // a renewal reaches past it
		{hold: 5 * time.Minute, work: 0, free: 5 * time.Minute},
		{hold: time.Second, work: time.Minute, free: time.Minute},
	} {
		for _, sameProcess := range []bool{true, false} {
			inWorld(t, lock.Policy{Wait: time.Hour}, func(w *world) {
				start := time.Now()
				held := testkit.Must(w.a.With(lock.Policy{Hold: test.hold}).Lock(w.Context(), "tea"))
				w.callers.Go(func() {
					w.want(w.take(map[bool]*process{true: w.a, false: w.b}[sameProcess]).Unlock(), nil)
					w.wantSince(start, test.free, test.free+100*time.Millisecond)
				})
				time.Sleep(test.work)
				w.want(held.Unlock(), nil)
				w.wantSince(start, test.work, test.work)
				w.want(held.Context().Err(), context.Canceled)
			})
		}
	}
}

func TestHoldNeedsNeitherItsProcessNorALaterCall(t *testing.T) {
	for name, end := range map[string]func(*world, *lock.Lock){
		"shutdown": func(w *world, held *lock.Lock) { w.want(errors.Join(held.Unlock(), w.a.Shutdown(w.Context())), nil) },
		"outage":   func(w *world, held *lock.Lock) { w.a.set(down); w.want(held.Unlock(), nil) },
		"death":    func(w *world, _ *lock.Lock) { w.a.set(down) },
		"abandon":  func(_ *world, held *lock.Lock) { held.Abandon() },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, lock.Policy{Hold: time.Hour}, func(w *world) {
				start := time.Now()
				end(w, w.take(w.a))
				w.wantSince(start, 0, time.Second)
				time.Sleep(time.Until(start.Add(time.Hour - time.Millisecond)))
				w.wantFree(false)
				time.Sleep(2 * time.Millisecond)
				w.wantFree(true)
			})
		})
	}
}

func TestHoldDoesNotKeepALockThatItsCallerNeverGot(t *testing.T) {
	inWorld(t, lock.Policy{Hold: time.Hour}, func(w *world) {
		ctx, cancel := context.WithCancel(w.Context())
		w.a.set(func(_ context.Context, _ lock.Change, deliver func() (lock.Outcome, error)) (lock.Outcome, error) {
			defer cancel()
			return deliver()
		})
		w.want(failureOf(w.a.Lock(ctx, "tea")), context.Canceled)
		synctest.Wait()
		w.wantFree(true)
	})
}

func TestTooManyCallersAreRefused(t *testing.T) {
	inWorld(t, lock.Policy{}, func(w *world) {
		p := w.start(lock.Options{MaxInFlight: 2})
		first, second := w.take(p), testkit.Must(p.Lock(w.Context(), "pot"))
		w.want(failureOf(p.Lock(w.Context(), "cup")), idem.ErrOverloaded)
		w.want(errors.Join(first.Unlock(), second.Unlock()), nil)
		w.want(w.take(p).Unlock(), nil)
	})
}

func TestShutdownLetsHoldersFinish(t *testing.T) {
	inWorld(t, lock.Policy{Wait: idem.Forever}, func(w *world) {
		held := w.take(w.a)
		w.callers.Go(func() { w.want(failureOf(w.a.Lock(w.Context(), "tea")), idem.ErrOverloaded) })
		synctest.Wait()
		for range 2 {
			w.callers.Go(func() {
				w.want(w.a.Shutdown(w.Context()), nil)
			})
		}
		time.Sleep(time.Hour)
		w.want(failureOf(w.a.Lock(w.Context(), "pot")), idem.ErrOverloaded)
		w.want(w.a.Do(held.Context(), "pot", func(context.Context) error { return held.Context().Err() }), nil)
		w.want(held.Unlock(), nil)
		w.callers.Wait()

		held = w.take(w.b)
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		w.want(w.b.Shutdown(ctx), context.DeadlineExceeded)
		w.want(context.Cause(held.Context()), lock.ErrLost)
		w.wantFree(false) // its work may not have stopped yet
	})
}

func TestAMillionNamesLeaveNothingBehind(t *testing.T) {
	locker := testkit.Must(lock.New(testkit.MemoryStore(t), lock.Options{}))
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for i := caller; i < 1_000_000; i += 4 {
				testkit.Check(testkit.Must(locker.Lock(t.Context(), strconv.Itoa(i))).Unlock())
			}
		})
	}
	callers.Wait()
	if grown := heap() - before; grown > 1<<20 {
		t.Error("the heap has grown by", grown)
	}
	testkit.Check(locker.Shutdown(t.Context()))
}
