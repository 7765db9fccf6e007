package idem_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

func TestRepeatsGetTheFirstResultUntilRetentionEnds(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.wantValue(w.do(w.a, takes(20*time.Second, "first")), "first")
		w.wantValue(w.do(w.a, returns("second")), "first")
		time.Sleep(day - time.Second) // more than a day after the claim
		w.wantValue(w.do(w.b, returns("third")), "first")
		w.wantRuns(1)
		time.Sleep(time.Second)
		w.wantValue(w.do(w.b, returns("fourth")), "fourth")
	})
}

func TestFirstCallTakesTwoStoreCallsAndReplayOne(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		calls := func() int {
			return w.a.Link.Calls("Claim") + w.a.Link.Calls("Get") + w.a.Link.Calls("Renew") + w.a.Link.Calls("Finish")
		}
		for _, want := range []int{2, 3} {
			if w.do(w.a, returns("r")); calls() != want {
				w.Fatalf("%d store calls, want %d", calls(), want)
			}
		}
	})
}

func TestEveryPartOfTheIdentityKeepsRecordsApart(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		calls := []idem.Call{
			{Op: "ab", Key: "c"}, {Op: "a", Key: "bc"}, {Op: "a", Scope: "b", Key: "c"}, {Op: "a", Scope: "B", Key: "c"},
			{Op: "a", Key: "bC"}, {Op: "a", Key: "bc "}, {Op: "a", Key: strings.Repeat("k", 5000)}, {Op: "a", Key: strings.Repeat("k", 5001)},
		}
		other := testkit.NewInstance(w.T, w.store, idem.Options{Namespace: "other"})
		for i, call := range calls {
			w.wantValue(w.call(w.Context(), w.a, call, returns(fmt.Sprint(i))), fmt.Sprint(i))
			w.wantValue(w.call(w.Context(), other, call, returns("other")), "other")
		}
	})
}

func TestBlankKeyIsRefused(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		for _, key := range []string{"", " ", "\t\r\n", "\u00a0"} {
			w.wantRefusal(w.call(w.Context(), w.a, idem.Call{Op: "charge", Key: key}, returns("r")), idem.ErrKeyMissing, false)
		}
		w.wantRuns(0)
	})
}

func TestOtherInputIsRefusedInEveryState(t *testing.T) {
	inWorld(t, rerun, func(w *world) {
		reuse := func() {
			got := w.call(w.Context(), w.b, idem.Call{Op: "charge", Key: "k", Input: 2}, returns("other"))
			w.wantRefusal(got, idem.ErrKeyReused, false)
			w.wantWithin(got, 0)
		}
		w.panicOn(w.a)
		reuse()
		running := w.start(w.a, takes(time.Second, "first"))
		reuse()
		<-running
		reuse()
		w.wantRuns(2)
	})
}

func TestCallerThatHangsUpCancelsNothing(t *testing.T) {
	type key struct{}
	inWorld(t, idem.Options{}, func(w *world) {
		ctx, hangUp := context.WithTimeout(context.WithValue(w.Context(), key{}, "value"), 200*time.Millisecond)
		defer hangUp()
		w.wantValue(w.call(ctx, w.a, theCall, func(ctx context.Context) (string, error) {
			time.Sleep(time.Second)
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			if deadline, _ := ctx.Deadline(); time.Until(deadline) != 59*time.Second {
				w.Errorf("the deadline is in %v", time.Until(deadline))
			}
			return fmt.Sprint(child.Value(key{})), errors.Join(context.Cause(ctx), child.Err())
		}), "value")
		w.wantValue(w.do(w.b, returns("again")), "value")
	})
}

func TestWorkContextEndsWithTheRun(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		kept := make(chan context.Context, 1)
		w.do(w.a, func(ctx context.Context) (string, error) { kept <- ctx; return "", nil })
		if err := (<-kept).Err(); !errors.Is(err, context.Canceled) {
			w.Fatalf("the context's error is %v", err)
		}
	})
}

func TestLeaseIsRenewedWhileWorkRuns(t *testing.T) {
	// The call's lease is far shorter than the engine's, whose ticker must speed up.
	call := idem.Call{Op: "charge", Key: "k", Policy: idem.Policy{Lease: 300 * time.Millisecond}}
	inWorld(t, idem.Options{}, func(w *world) {
		first := w.startCall(w.a, call, func(ctx context.Context) (string, error) {
			time.Sleep(50 * time.Second)
			return "first", ctx.Err()
		})
		for range 9 {
			w.wantRefusal(w.do(w.b, returns("second")), idem.ErrInProgress, true)
		}
		w.wantValue(<-first, "first")
	})
}

func TestLosingTheLeaseCancelsTheWork(t *testing.T) {
	for name, lose := range map[string]func(*world){
		"the store fails": func(w *world) { w.a.Link.Break("Renew", testkit.Drop) },
		"the store hangs": func(w *world) { w.a.Link.Break("Renew", testkit.Hang) },
		"the record is gone": func(w *world) {
			record := testkit.Must(w.store.Get(w.Context(), w.info().ID))
			testkit.Check(w.store.Finish(w.Context(), idem.Finish{ID: record.ID, Owner: record.Owner, State: idem.Absent}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, idem.Options{}, func(w *world) {
				first := w.start(w.a, untilCancelled)
				lose(w)
				got := <-first
				w.wantWithin(got, 35*time.Second)
				if !errors.Is(w.wantRefusal(got, idem.ErrOutcomeUnknown, false).Err, idem.ErrLeaseLost) {
					w.Fatalf("the cause is not the lost lease: %v", got.err)
				}
			})
		})
	}
}

func TestHoldStoresErrors(t *testing.T) {
	declined := errors.New("card declined")
	inWorld(t, idem.Options{}, func(w *world) {
		if got := w.do(w.a, fails(declined)); !errors.Is(got.err, declined) {
			w.Fatalf("the first caller got %v", got.err)
		}
		got := w.do(w.b, returns("second"))
		if replayed, ok := errors.AsType[*idem.ReplayedError](got.err); !ok || replayed.Error() != "card declined" {
			w.Fatalf("the repeat got %#v", got.err)
		}
		w.wantRuns(1)
	})
}

func TestKeyIsFreedWhenNothingHappened(t *testing.T) {
	busy := errors.New("busy")
	for name, test := range map[string]struct {
		options idem.Options
		work    work
	}{
		"an error under rerun": {rerun, fails(busy)},
		"a retryable error":    {idem.Options{}, fails(fmt.Errorf("charge: %w", idem.Retryable(busy)))},
		"a mark":               {idem.Options{}, func(ctx context.Context) (string, error) { idem.MarkRetryable(ctx); return "", busy }},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, test.options, func(w *world) {
				if got := w.do(w.a, test.work); !errors.Is(got.err, busy) {
					w.Fatalf("got %v", got.err)
				}
				w.wantState(idem.Absent)
				w.wantValue(w.do(w.b, returns("second")), "second")
			})
		})
	}
}

func TestRetryableErrorOfAnInnerCallDoesNotFreeTheOuterKey(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.do(w.a, func(ctx context.Context) (string, error) {
			return "", w.call(ctx, w.a, idem.Call{Op: "mail", Key: "k"}, fails(idem.Retryable(errors.New("busy")))).err
		})
		w.wantState(idem.Done)
	})
}

func TestWorkThatCallsItselfIsRefusedAtOnce(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		got := w.do(w.a, func(ctx context.Context) (string, error) { return "", w.call(ctx, w.a, theCall, returns("inner")).err })
		if w.wantWithin(got, 0); !errors.Is(got.err, idem.ErrNested) {
			w.Fatalf("got %v", got.err)
		}
	})
}

func TestBadOptionsNameTheirField(t *testing.T) {
	store := testkit.MemoryStore(t)
	for want, options := range map[string]idem.Options{
		"lease is 1ms":       withPolicy(idem.Policy{Lease: time.Millisecond}),
		"timeout is -1s":     withPolicy(idem.Policy{Timeout: -time.Second}),
		"retention is -1ns":  withPolicy(idem.Policy{Retention: -1}),
		"unknown record is":  withPolicy(idem.Policy{KeepUnknown: 30}),
		"wait is -1s":        withPolicy(idem.Policy{Wait: -time.Second}),
		`policy is "retry"`:  withPolicy(idem.Policy{OnFailure: "retry"}),
		"must not be negati": {MaxWaiters: -1},
	} {
		if _, err := idem.New(store, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if _, err := idem.New(nil, idem.Options{}); err == nil {
		t.Error("a nil store was taken")
	}
}
