package idem_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

// payout is work in two steps: it reserves money, and then has a bank wire it.
type payout struct {
	reserved int
	// wireKeys has the child key of each call to the bank.
	wireKeys []string
}

func (p *payout) reserve(ctx context.Context) (int, error) {
	return idem.Step(ctx, "reserve", func(context.Context) (int, error) {
		p.reserved++
		return p.reserved, nil
	})
}

// with returns the work, in which the bank answers as bank does.
func (p *payout) with(bank work) work {
	return func(ctx context.Context) (string, error) {
		reservation, err := p.reserve(ctx)
		if err != nil {
			return "", err
		}
		wire, err := idem.Step(ctx, "wire", func(ctx context.Context) (string, error) {
			p.wireKeys = append(p.wireKeys, idem.ChildKey(ctx, "bank"))
			return bank(ctx)
		})
		return fmt.Sprint(wire, reservation), err
	}
}

func (w *world) wantOnePayout(p *payout) {
	w.Helper()
	if p.reserved != 1 || len(slices.Compact(p.wireKeys)) != 1 {
		w.Fatalf("the money was reserved %d times, and the bank got the keys %v", p.reserved, p.wireKeys)
	}
}

func (w *world) record() idem.Record {
	return testkit.Must(w.b.Lookup(w.Context(), idem.Identity{Strategy: "call", Op: "charge", Key: "k"}.ID()))
}

func (w *world) wantSteps(want string) {
	w.Helper()
	var names []string
	for _, step := range testkit.Must(w.b.Steps(w.Context(), w.record())) {
		names = append(names, step.Name)
	}
	if got := strings.Join(names, " "); got != want {
		w.Fatalf("the finished steps are %q, want %q", got, want)
	}
}

// killedAfter cuts instance a off for good after this time, as if its process had been killed.
func (w *world) killedAfter(d time.Duration) work {
	return func(ctx context.Context) (string, error) {
		time.Sleep(d)
		w.a.Link.Break("", testkit.Drop)
		<-w.Context().Done()
		return "", ctx.Err()
	}
}

func TestFinishedStepOutlivesEveryWayToRunAgain(t *testing.T) {
	endings := map[string]func(*world, *payout){
		"a lost reply":    func(w *world, p *payout) { w.do(w.a, p.with(lostReply)) },
		"an error":        func(w *world, p *payout) { w.do(w.a, p.with(fails(errDeclined))) },
		"a kill at once":  func(w *world, p *payout) { w.start(w.a, p.with(w.killedAfter(0))) },
		"a kill later on": func(w *world, p *payout) { w.start(w.a, p.with(w.killedAfter(time.Second))) },
	}
	restarts := map[string]func(*world){
		"a recover hook": func(w *world) { w.hook = finds("", idem.NeverHappened, nil) },
		"a release":      func(w *world) { testkit.Check(w.b.Release(w.Context(), w.record())) },
	}
	for ending, end := range endings {
		for restart, allow := range restarts {
			t.Run(ending+" and "+restart, func(t *testing.T) {
				inWorld(t, idem.Options{}, func(w *world) {
					var p payout
					end(w, &p)
					time.Sleep(2 * time.Minute)
					w.wantRefusal(w.do(w.b, p.with(returns("early"))), idem.ErrOutcomeUnknown, false)
					allow(w)
					// An attempt that does nothing must not lose the steps either.
					w.do(w.b, fails(idem.Retryable(errors.New("busy"))))
					w.hook = nil
					w.wantValue(w.do(w.b, p.with(returns("wired "))), "wired 1")
					w.wantOnePayout(&p)
				})
			})
		}
	}
}

func TestReleasedOperationKeepsItsStepsForItsOwnRequest(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		var p payout
		w.do(w.a, p.with(fails(errDeclined)))
		testkit.Check(w.b.Release(w.Context(), w.record()))
		if record := w.record(); record.State != idem.Absent {
			w.Fatalf("the released record is %v", record.State)
		}
		for record, err := range w.b.Unfinished(w.Context()) {
			testkit.Check(err)
			w.Fatalf("%+v is still listed", testkit.Must(record.Info()))
		}
		stored := testkit.Must(w.store.Get(w.Context(), w.record().ID))
		stranger := idem.Request{Strategy: "call", Op: "charge", Key: "k", Fingerprint: [32]byte(stored.Meta[1:]), Credentials: []byte("bob")}
		if _, _, err := w.b.Begin(w.Context(), &stranger); !errors.Is(err, idem.ErrCallerMismatch) {
			w.Fatalf("another caller got %v", err)
		}
		w.wantRefusal(w.call(w.Context(), w.b, anotherInput, returns("other")), idem.ErrKeyReused, false)
		w.wantValue(w.do(w.b, p.with(returns("wired "))), "wired 1")
	})
}

var anotherInput = idem.Call{Op: "charge", Key: "k", Input: 6}

func TestReleasedKeyWithoutStepsIsFreeForAnyRequest(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.panicOn(w.a)
		testkit.Check(w.b.Release(w.Context(), w.record()))
		w.wantValue(w.call(w.Context(), w.b, anotherInput, attempt), "attempt 1")
	})
}

func TestRetryableErrorFromInsideAStepDoesNotFreeTheParent(t *testing.T) {
	inWorld(t, rerun, func(w *world) {
		w.do(w.a, func(ctx context.Context) (string, error) {
			return idem.Step(ctx, "charge and mail", func(ctx context.Context) (string, error) {
				return "", w.call(ctx, w.a, idem.Call{Op: "mail", Key: "k"}, fails(idem.Retryable(errors.New("busy")))).err
			})
		})
		w.wantRefusal(w.call(w.Context(), w.b, anotherInput, returns("other")), idem.ErrKeyReused, false)
	})
}

func TestStepIsKeptAsLongAsRetriesKeepItsOperation(t *testing.T) {
	for name, retry := range map[string]func(*payout) work{
		"the retries reach the step":   func(p *payout) work { return p.with(fails(errDeclined)) },
		"the retries fail before that": func(*payout) work { return fails(errDeclined) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, withPolicy(idem.Policy{OnFailure: idem.Rerun, KeepUnknown: time.Hour}), func(w *world) {
				var p payout
				w.start(w.a, p.with(w.killedAfter(time.Second)))
				for range 5 {
					time.Sleep(59 * time.Minute)
					w.do(w.b, retry(&p))
					w.wantSteps("reserve")
				}
				w.wantValue(w.do(w.b, p.with(returns("wired "))), "wired 1")
				w.wantOnePayout(&p)
			})
		})
	}
}

func TestStepIsKeptUntilItsSlowParentExpires(t *testing.T) {
	inWorld(t, withPolicy(idem.Policy{OnFailure: idem.Rerun, KeepUnknown: time.Hour}), func(w *world) {
		var p payout
		w.do(w.a, p.with(lostReply)) // the parent is kept from the end of its timeout
		time.Sleep(time.Hour + 59*time.Second)
		w.wantValue(w.do(w.b, p.with(returns("wired "))), "wired 1")
	})
}

func TestFailureAfterAStepIsUnknownUnderHoldAndListsTheSteps(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		var p payout
		got := w.do(w.a, func(ctx context.Context) (string, error) {
			_, _ = idem.Step(ctx, "prepare", func(ctx context.Context) (int, error) { return idem.Step(ctx, "check", returnsOne) })
			return p.with(fails(errDeclined))(ctx)
		})
		if !errors.Is(got.err, errDeclined) || !w.a.Logs.Has("outcome of the work is unknown") {
			w.Fatalf("got %v, and the log is %s", got.err, w.a.Logs)
		}
		w.wantState(idem.Unknown)
		w.wantSteps("prepare/check prepare reserve")
	})
}

func returnsOne(context.Context) (int, error) { return 1, nil }

func TestOnlyTheStepsThatWereUndoneRunAgain(t *testing.T) {
	inWorld(t, rerun, func(w *world) {
		var p payout
		w.do(w.a, p.with(fails(errDeclined)))
		w.do(w.a, func(ctx context.Context) (string, error) {
			_, _ = p.reserve(ctx)
			return "", idem.Retryable(errors.New("the reservation has been returned"))
		})
		w.wantSteps("")
		w.do(w.b, p.with(fails(errDeclined)))
		w.wantValue(w.do(w.b, p.with(returns("wired "))), "wired 2")
		// The bank may have acted on the first call, so its key must stay.
		if len(slices.Compact(p.wireKeys)) != 1 {
			w.Fatalf("the bank got the keys %v", p.wireKeys)
		}
	})
}

func TestStepsInsideAStepSurviveItsFailure(t *testing.T) {
	inWorld(t, withPolicy(idem.Policy{OnFailure: idem.Rerun, KeepUnknown: time.Hour}), func(w *world) {
		var p payout
		nested := func(bank work) work {
			return func(ctx context.Context) (string, error) { return idem.Step(ctx, "pay", p.with(bank)) }
		}
		w.do(w.a, nested(fails(errDeclined)))
		for range 4 {
			time.Sleep(59 * time.Minute)
			w.do(w.b, fails(errDeclined))
		}
		w.wantValue(w.do(w.b, nested(returns("wired "))), "wired 1")
		w.wantOnePayout(&p)
	})
}

func TestStepsAreNewOnceTheResultHasExpired(t *testing.T) {
	inWorld(t, withPolicy(idem.Policy{Retention: time.Hour}), func(w *world) {
		var p payout
		w.wantValue(w.do(w.a, p.with(takes(time.Second, "wired "))), "wired 1")
		time.Sleep(2 * time.Hour)
		w.wantValue(w.do(w.a, p.with(returns("wired "))), "wired 2")
	})
}

func TestQuickWorkWritesNoStepLog(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.wantValue(w.do(w.a, new(payout).with(returns("wired "))), "wired 1")
		time.Sleep(time.Second)
		if claims, gets := w.a.Link.Calls("Claim"), w.a.Link.Calls("Get"); claims != 3 || gets != 0 {
			w.Fatalf("the work and its two steps took %d claims and %d reads", claims, gets)
		}
	})
}

func TestStepLogSurvivesLostReplies(t *testing.T) {
	for _, method := range []string{"Claim", "Finish"} {
		inWorld(t, idem.Options{}, func(w *world) {
			w.do(w.a, func(ctx context.Context) (string, error) {
				for _, name := range []string{"a", "b", "c"} {
					_, _ = idem.Step(ctx, name, func(context.Context) (string, error) { return strings.Repeat(name, 600<<10), nil })
				}
				w.a.Link.BreakTimes(method, testkit.LoseReply, 2)
				return "", errDeclined
			})
			w.wantSteps("a b c")
		})
	}
}

func TestUncertainOutweighsMarkRetryable(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.do(w.a, func(ctx context.Context) (string, error) {
			idem.MarkRetryable(ctx)
			return lostReply(ctx)
		})
		w.wantState(idem.Unknown)
	})
}

func TestRefusalThatInvitesARetryIsNotStoredAsTheResult(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.do(w.a, fails(fmt.Errorf("ship: %w", idem.RetryLater(idem.ErrLockBusy, "The lock is taken.", nil))))
		w.wantState(idem.Unknown)
	})
}
