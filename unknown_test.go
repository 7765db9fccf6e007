package idem_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

func attempt(ctx context.Context) (string, error) {
	return fmt.Sprint("attempt ", idem.Attempt(ctx)), nil
}

var lostReply = fails(idem.Uncertain(errors.New("connection reset")))

func TestUnknownOutcomeIsNeverRunAgainUnderHold(t *testing.T) {
	for name, fail := range map[string]func(*world){
		"panic":      func(w *world) { w.panicOn(w.a) },
		"lost reply": func(w *world) { w.wantRefusal(w.do(w.a, lostReply), idem.ErrOutcomeUnknown, false) },
		"timeout": func(w *world) {
			got := w.do(w.a, untilCancelled)
			if !errors.Is(w.wantRefusal(got, idem.ErrOutcomeUnknown, false).Err, idem.ErrRunTimeout) || got.took != time.Minute {
				w.Fatalf("got %v after %v", got.err, got.took)
			}
		},
		"killed process": func(w *world) {
			w.crash()
			w.wantRefusal(w.do(w.b, returns("early")), idem.ErrInProgress, true)
			time.Sleep(25 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, withPolicy(idem.Policy{Retention: time.Minute, KeepUnknown: time.Hour}), func(w *world) {
				fail(w)
				for _, pause := range []time.Duration{0, 59 * time.Minute} {
					time.Sleep(pause)
					got := w.do(w.b, returns("second"))
					w.wantRefusal(got, idem.ErrOutcomeUnknown, false)
					w.wantWithin(got, 0)
				}
				w.wantRuns(1)
				time.Sleep(2 * time.Minute)
				w.wantValue(w.do(w.b, returns("after keep_unknown")), "after keep_unknown")
			})
		})
	}
}

func TestUnknownRecordIsKeptForThirtyDays(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.panicOn(w.a)
		if kept := time.Until(w.info().ExpiresAt); kept != 30*day {
			w.Fatalf("it is kept for %v", kept)
		}
	})
}

func TestShortKeepUnknownDoesNotExpireWorkThatMayBeRunning(t *testing.T) {
	inWorld(t, withPolicy(idem.Policy{Lease: time.Second, KeepUnknown: time.Second}), func(w *world) {
		w.crash()
		time.Sleep(59 * time.Second)
		w.wantState(idem.Unknown)
	})
}

func TestLateResultIsStored(t *testing.T) {
	inWorld(t, rerun, func(w *world) {
		first := w.start(w.a, takes(10*time.Minute, "late"))
		// The work is known to be running, so even rerun must not take over.
		for range 9 {
			time.Sleep(time.Minute + time.Second)
			w.wantRefusal(w.do(w.b, returns("second")), idem.ErrOutcomeUnknown, true)
		}
		w.wantValue(<-first, "late")
		w.wantValue(w.do(w.b, returns("second")), "late")
	})
}

func TestRerunTakesOverOnceTheFirstCannotBeRunning(t *testing.T) {
	for name, test := range map[string]struct {
		fail  func(*world)
		quiet time.Duration
	}{
		"panic":          {func(w *world) { w.panicOn(w.a) }, 0},
		"lost reply":     {func(w *world) { w.wantRefusal(w.do(w.a, lostReply), idem.ErrOutcomeUnknown, true) }, time.Minute},
		"killed process": {(*world).crash, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, rerun, func(w *world) {
				if test.fail(w); test.quiet > 0 {
					time.Sleep(40 * time.Second)
					refusal := w.wantRefusal(w.do(w.b, attempt), idem.ErrOutcomeUnknown, true)
					if refusal.RetryAfter.Round(time.Second) != 20*time.Second {
						w.Fatalf("it says to retry after %v", refusal.RetryAfter)
					}
					time.Sleep(refusal.RetryAfter)
				}
				rivals := []<-chan answer{w.start(w.b, attempt), w.start(w.b, attempt)}
				w.wantValue(<-rivals[0], "attempt 2")
				w.wantValue(<-rivals[1], "attempt 2")
				w.wantRuns(2)
			})
		})
	}
}

func TestReleasedTakeoverRemembersTheAttemptInDoubt(t *testing.T) {
	inWorld(t, rerun, func(w *world) {
		w.panicOn(w.a)
		w.do(w.a, fails(errors.New("still down")))
		w.wantValue(w.do(w.b, attempt), "attempt 3")
	})
}

// stall claims the key on a and lets its lease and timeout pass. Its work ends when told how.
func (w *world) stall() (end func(work) answer) {
	ending := make(chan work)
	first := w.start(w.a, func(ctx context.Context) (string, error) { return (<-ending)(ctx) })
	w.a.Link.Break("Renew", testkit.Drop)
	time.Sleep(2 * time.Minute)
	return func(how work) answer {
		ending <- how
		return <-first
	}
}

func TestResultThatBeatsTheTakeoverStays(t *testing.T) {
	inWorld(t, rerun, func(w *world) {
		end, claims := w.stall(), 0
		w.b.Link.Inject(func(method string) testkit.Fault {
			if method != "Claim" {
				return testkit.None
			}
			claims++
			if claims == 2 { // b has seen the lapsed lease
				w.wantValue(end(returns("a")), "a")
			}
			return testkit.None
		})
		w.wantValue(w.do(w.b, returns("b")), "a")
		w.wantRuns(1)
	})
}

func TestWriteAfterTheTakeoverChangesNothing(t *testing.T) {
	for name, late := range map[string]work{"complete": returns("a"), "release": fails(idem.Retryable(errors.New("busy"))), "abandon": lostReply} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, rerun, func(w *world) {
				end := w.stall()
				second := w.start(w.b, takes(time.Second, "b"))
				if got := end(late); got.value != "" || got.err == nil {
					w.Fatalf("the displaced caller got %q, %v", got.value, got.err)
				}
				w.wantState(idem.Running)
				w.wantValue(<-second, "b")
				w.wantValue(w.do(w.a, returns("c")), "b")
			})
		})
	}
}

func finds(value string, verdict idem.Verdict, err error) idem.RecoverFunc[string] {
	return func(context.Context, idem.Info) (string, idem.Verdict, error) { return value, verdict, err }
}

func TestRecoverHookSettlesAnUnknownRecord(t *testing.T) {
	for name, test := range map[string]struct {
		options idem.Options
		hook    idem.RecoverFunc[string]
		want    string
		runs    int32
	}{
		"happened":                  {hook: finds("found", idem.Happened, nil), want: "found", runs: 1},
		"never happened":            {hook: finds("", idem.NeverHappened, nil), want: "attempt 1", runs: 2},
		"still unknown":             {hook: finds("", idem.StillUnknown, nil), runs: 1},
		"error":                     {hook: finds("", idem.NeverHappened, errors.New("bank down")), runs: 1},
		"panic":                     {hook: func(context.Context, idem.Info) (string, idem.Verdict, error) { panic("bug") }, runs: 1},
		"happened under rerun":      {rerun, finds("found", idem.Happened, nil), "found", 1},
		"still unknown under rerun": {rerun, finds("", idem.StillUnknown, nil), "attempt 2", 2},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, test.options, func(w *world) {
				w.panicOn(w.a)
				for _, w.hook = range []idem.RecoverFunc[string]{test.hook, nil} {
					if got := w.do(w.b, attempt); test.want == "" {
						w.wantRefusal(got, idem.ErrOutcomeUnknown, false)
					} else {
						w.wantValue(got, test.want)
					}
				}
				w.wantRuns(test.runs)
				if page := testkit.Must(w.store.List(w.Context(), idem.Query{Limit: 9})); len(page.Records) != 1 {
					w.Fatalf("%d records are left", len(page.Records))
				}
			})
		})
	}
}

func TestRecoverHookIsAskedByOneCallerAtATimeAndNotTooEarly(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.do(w.a, lostReply)
		var asking, asked atomic.Int32
		w.hook = func(_ context.Context, info idem.Info) (string, idem.Verdict, error) {
			if asking.Add(1) > 1 || info.Key != "k" || info.Op != "charge" || info.State != idem.Unknown {
				w.Errorf("%d callers are asking about %+v", asking.Load(), info)
			}
			defer asking.Add(-1)
			time.Sleep(time.Second)
			if asked.Add(1) < 3 {
				return "", idem.StillUnknown, nil
			}
			return "found", idem.Happened, nil
		}
		time.Sleep(59 * time.Second)
		if w.wantRefusal(w.do(w.b, attempt), idem.ErrOutcomeUnknown, false); asked.Load() != 0 {
			w.Fatal("the hook was asked while the work could still be running")
		}
		time.Sleep(2 * time.Second)
		var callers []<-chan answer
		for range 5 {
			callers = append(callers, w.start(w.a, attempt), w.start(w.b, attempt))
		}
		found := 0
		for _, caller := range callers {
			if (<-caller).value == "found" {
				found++
			}
		}
		if found != 8 || asked.Load() != 3 {
			w.Fatalf("%d callers got the result after %d questions", found, asked.Load())
		}
	})
}

func TestRecoverHookChangesOnlyTheVersionThatItSaw(t *testing.T) {
	for _, verdict := range []idem.Verdict{idem.Happened, idem.NeverHappened, idem.StillUnknown} {
		inWorld(t, rerun, func(w *world) {
			end := w.stall()
			w.hook = func(context.Context, idem.Info) (string, idem.Verdict, error) {
				w.wantValue(end(returns("late")), "late")
				return "guess", verdict, nil
			}
			w.wantValue(w.do(w.b, returns("b")), "late")
			w.wantRuns(1)
		})
	}
}

func TestFailedTakeoverDoesNotFreeAnUnknownKey(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.panicOn(w.a)
		w.hook = func(context.Context, idem.Info) (string, idem.Verdict, error) {
			w.b.Link.Break("Claim", testkit.LoseReply)
			return "found", idem.Happened, nil
		}
		w.wantRefusal(w.do(w.b, attempt), idem.ErrStoreUnavailable, true)
		time.Sleep(time.Second)
		w.wantState(idem.Unknown)
	})
}
