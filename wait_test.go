package idem_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

func (w *world) startMany(n int, on testkit.Instance, work work) []<-chan answer {
	answers := make([]<-chan answer, n)
	for i := range answers {
		answers[i] = w.start(on, work)
	}
	return answers
}

func TestWaitersShareReadsAndWakePromptly(t *testing.T) {
	const runTime = 1234 * time.Millisecond
	inWorld(t, idem.Options{}, func(w *world) {
		w.start(w.a, takes(runTime, "first"))
		local, remote := w.startMany(200, w.a, returns("local")), w.startMany(200, w.b, returns("remote"))
		for i := range local {
			w.wantWithin(w.wantValue(<-local[i], "first"), runTime)
			w.wantWithin(w.wantValue(<-remote[i], "first"), runTime+50*time.Millisecond)
		}
		if a, b := w.a.Link.Calls("Get"), w.b.Link.Calls("Get"); a > 5 || b > 35 {
			w.Fatalf("the waiters read the store %d times in one process and %d in the other", a, b)
		}
	})
}

func TestWaitingEnds(t *testing.T) {
	for wait, want := range map[time.Duration]time.Duration{0: 5 * time.Second, time.Second: time.Second, idem.NoWait: 0} {
		inWorld(t, withPolicy(idem.Policy{Wait: wait}), func(w *world) {
			first := w.start(w.a, takes(20*time.Second, "first"))
			got := w.do(w.b, returns("second"))
			if refusal := w.wantRefusal(got, idem.ErrInProgress, true); got.took != want || refusal.RetryAfter <= 0 {
				w.Errorf("with wait %v it waited %v, and says to retry after %v", wait, got.took, refusal.RetryAfter)
			}
			time.Sleep(time.Second)
			reads := w.b.Link.Calls("Get")
			if <-first; w.b.Link.Calls("Get") != reads {
				w.Error("the store is still polled with nobody waiting")
			}
		})
	}
}

func TestWaiterLeavesWithItsContext(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		first := w.start(w.a, takes(3*time.Second, "first"))
		patient := w.start(w.b, returns("patient"))
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		if got := w.call(ctx, w.b, theCall, returns("hasty")); !errors.Is(got.err, context.DeadlineExceeded) || got.took != time.Second {
			w.Fatalf("got %v after %v", got.err, got.took)
		}
		w.wantValue(<-patient, "first")
		<-first
	})
}

func TestAfterAReleaseExactlyOneWaiterClaims(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.start(w.a, func(context.Context) (string, error) {
			time.Sleep(time.Second)
			return "", idem.Retryable(errors.New("busy"))
		})
		for _, waiter := range append(w.startMany(20, w.a, takes(time.Second, "second")), w.startMany(20, w.b, takes(time.Second, "second"))...) {
			w.wantValue(<-waiter, "second")
		}
		w.wantRuns(2)
	})
}

func TestWaiterIsCheckedAgainstTheRecordThatItWakesTo(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		first := w.start(w.a, func(context.Context) (string, error) {
			time.Sleep(1010 * time.Millisecond) // between two of the waiter's reads
			return "", idem.Retryable(errors.New("busy"))
		})
		waiter := w.start(w.b, returns("waiter"))
		<-first
		w.wantValue(w.call(w.Context(), w.a, idem.Call{Op: "charge", Key: "k", Input: "other"}, returns("other")), "other")
		w.wantRefusal(<-waiter, idem.ErrKeyReused, false)
	})
}

func TestWaiterLearnsOfALapsedLease(t *testing.T) {
	inWorld(t, withPolicy(idem.Policy{Lease: time.Second}), func(w *world) {
		w.crash()
		got := w.do(w.b, returns("second"))
		w.wantRefusal(got, idem.ErrOutcomeUnknown, false)
		w.wantWithin(got, time.Second+50*time.Millisecond)
	})
}
