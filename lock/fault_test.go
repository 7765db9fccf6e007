package lock_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/storekit/lockqueue"
)

func TestCancelAtTheGrantOrUnlockRightAfterItLeavesNothing(t *testing.T) {
	inWorld(t, lock.Policy{}, func(w *world) {
		for i := range 1000 {
			ctx, cancel := context.WithCancel(w.Context())
			w.a.set(func(_ context.Context, _ lock.Change, deliver func() (lock.Outcome, error)) (lock.Outcome, error) {
				switch i % 4 {
				case 0:
					cancel()
					time.Sleep(time.Millisecond)
				case 1:
					defer cancel()
				case 2:
					defer func() { go cancel() }()
				}
				return deliver()
			})
			if held, err := w.a.Lock(ctx, "tea"); err == nil {
				w.want(held.Unlock(), nil)
			} else {
				w.want(err, context.Canceled)
			}
			cancel()
			time.Sleep(3 * time.Millisecond)
			w.wantFree(true)
		}
		calls := w.a.calls.Load()
		time.Sleep(time.Hour)
		if w.a.calls.Load() != calls {
			w.Error("a renewal lives on")
		}
	})
}

func TestHolderThatIsCutOffIsToldAndCanLockAgain(t *testing.T) {
	ignoresItsContext := func(context.Context, lock.Change, func() (lock.Outcome, error)) (lock.Outcome, error) {
		time.Sleep(time.Minute)
		return lock.Outcome{Held: true}, nil
	}
	for _, outage := range []fault{down, hung, ignoresItsContext} {
		inWorld(t, lock.Policy{Lease: 3 * time.Second, Wait: time.Hour}, func(w *world) {
			held := w.take(w.a)
			inner := testkit.Must(w.a.Lock(context.WithoutCancel(held.Context()), "tea"))
			time.Sleep(10500 * time.Millisecond)
			lastRenewal := time.Now().Add(-500 * time.Millisecond)
			w.a.set(outage)
			<-inner.Context().Done()
			w.wantSince(lastRenewal, 2700*time.Millisecond, 2700*time.Millisecond)
			w.wantFree(false)
			time.Sleep(5 * time.Second)
			w.a.set(nil)
			for _, err := range []error{context.Cause(held.Context()), held.Check(w.Context()), failureOf(w.a.Lock(held.Context(), "tea")), inner.Unlock(), held.Unlock(), held.Unlock()} {
				w.want(err, lock.ErrLost)
			}
			w.wantFree(true)

			again := w.take(w.a)
			time.Sleep(time.Minute)
			w.wantFree(false)
			w.want(errors.Join(again.Context().Err(), again.Unlock()), nil)
			if again.Token() <= held.Token() || !w.a.logs.Has("a lock was lost") {
				w.Error("the token did not rise, or the loss was not logged")
			}
		})
	}
}

func TestLeaseIsTimedFromWhenTheRenewalWasSent(t *testing.T) {
	inWorld(t, lock.Policy{Lease: 3 * time.Second}, func(w *world) {
		held, start := w.take(w.a), time.Now()
		w.a.set(func(_ context.Context, _ lock.Change, deliver func() (lock.Outcome, error)) (lock.Outcome, error) {
			w.a.set(down)
			defer time.Sleep(900 * time.Millisecond)
			return deliver()
		})
		<-held.Context().Done()
		w.wantSince(start, 3700*time.Millisecond, 3700*time.Millisecond)
	})
}

func TestShortOutageCostsNoLock(t *testing.T) {
	for _, outage := range []fault{down, hung} {
		inWorld(t, lock.Policy{}, func(w *world) {
			held := w.take(w.a)
			w.a.set(outage)
			time.Sleep(20 * time.Second)
			if err := held.Check(w.Context()); err == nil || errors.Is(err, lock.ErrLost) {
				w.Errorf("Check said %v", err)
			}
			w.a.set(nil)
			time.Sleep(time.Minute)
			w.want(held.Unlock(), nil)
		})
	}
}

func TestStoreThatForgetsIsFoundOut(t *testing.T) {
	for name, find := range map[string]func(*lock.Lock) error{
		"check":   func(held *lock.Lock) error { return held.Check(context.Background()) },
		"unlock":  (*lock.Lock).Unlock,
		"renewal": func(held *lock.Lock) error { time.Sleep(11 * time.Second); return context.Cause(held.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			for _, policy := range []lock.Policy{{}, {Hold: time.Hour}} {
				inWorld(t, policy, func(w *world) {
					held, empty := w.take(w.a), lockqueue.NewMemory()
					w.a.set(func(ctx context.Context, change lock.Change, _ func() (lock.Outcome, error)) (lock.Outcome, error) {
						return empty.ChangeLock(ctx, change)
					})
					w.want(find(held), lock.ErrLost)
				})
			}
		})
	}
}

func TestWithTheStoreDownEveryCallerIsRefusedInTime(t *testing.T) {
	for _, outage := range []fault{down, hung} {
		for _, wait := range []time.Duration{idem.NoWait, time.Millisecond, time.Hour} {
			inWorld(t, lock.Policy{Wait: wait}, func(w *world) {
				w.a.set(outage)
				start := time.Now()
				for range 50 {
					w.callers.Go(func() {
						w.want(w.a.Do(w.Context(), "tea", func(context.Context) error { panic("the work ran") }), idem.ErrStoreUnavailable)
					})
				}
				w.callers.Wait()
				w.wantSince(start, 0, 5*time.Second)
				w.want(w.a.Ready(w.Context()), idem.ErrStoreUnavailable)
			})
		}
	}
}

func TestLostRepliesAreHarmless(t *testing.T) {
	inWorld(t, lock.Policy{}, func(w *world) {
		var calls atomic.Int64
		w.a.set(func(_ context.Context, _ lock.Change, deliver func() (lock.Outcome, error)) (lock.Outcome, error) {
			outcome, err := deliver()
			call := calls.Add(1)
			if call%2 == 0 {
				return outcome, err
			}
			return lock.Outcome{}, errCut
		})
		held := w.take(w.a)
		time.Sleep(time.Hour)
		w.wantFree(false)
		w.want(held.Unlock(), nil)
		w.wantFree(true)
	})
}

func TestAmbiguousOrSlowGrantIsWithdrawn(t *testing.T) {
	for _, delay := range []time.Duration{0, 600 * time.Millisecond} {
		inWorld(t, lock.Policy{Lease: time.Second}, func(w *world) {
			w.a.set(func(_ context.Context, change lock.Change, deliver func() (lock.Outcome, error)) (lock.Outcome, error) {
				outcome, err := deliver()
				if change.Acquire != (lock.Owner{}) && delay == 0 {
					err = errCut
				} else if change.Acquire != (lock.Owner{}) {
					time.Sleep(delay)
				}
				return outcome, err
			})
			w.want(failureOf(w.a.Lock(w.Context(), "tea")), idem.ErrStoreUnavailable)
			synctest.Wait()
			w.wantFree(true)
		})
	}
}

func TestUnlockDuringAnOutageIsFinishedInTheBackground(t *testing.T) {
	inWorld(t, lock.Policy{}, func(w *world) {
		held := w.take(w.a)
		w.a.set(hung)
		time.Sleep(10100 * time.Millisecond) // into a renewal
		start := time.Now()
		w.want(held.Unlock(), nil)
		w.wantSince(start, 0, 5*time.Second)
		time.Sleep(5 * time.Second)
		w.a.set(nil)
		time.Sleep(4 * time.Second)
		w.wantFree(true)
	})
}

func TestDeadWaiterLeavesTheQueue(t *testing.T) {
	inWorld(t, lock.Policy{Wait: time.Hour}, func(w *world) {
		held := w.take(w.a)
		w.callers.Go(func() { w.want(failureOf(w.b.Lock(w.Context(), "tea")), idem.ErrStoreUnavailable) })
		time.Sleep(time.Minute)
		w.b.set(down)
		start := time.Now()
		w.want(held.Unlock(), nil)
		w.want(w.take(w.a).Unlock(), nil)
		w.wantSince(start, 400*time.Millisecond, 1100*time.Millisecond)
	})
}

func TestOneShortLeaseOnASlowStoreFailsAlone(t *testing.T) {
	inWorld(t, lock.Policy{Wait: time.Minute}, func(w *world) {
		w.a.set(func(_ context.Context, _ lock.Change, deliver func() (lock.Outcome, error)) (lock.Outcome, error) {
			time.Sleep(80 * time.Millisecond)
			return deliver()
		})
		w.callers.Go(func() {
			w.want(failureOf(w.a.With(lock.Policy{Lease: 100 * time.Millisecond}).Lock(w.Context(), "tea")), idem.ErrStoreUnavailable)
		})
		synctest.Wait()
		w.want(w.take(w.a).Unlock(), nil)
	})
}
