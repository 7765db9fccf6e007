package idem_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

var storeFaults = map[string]testkit.Fault{"down": testkit.Drop, "hung": testkit.Hang, "replies lost": testkit.LoseReply, "delayed": testkit.Delay}

func TestLostReplyIsHarmless(t *testing.T) {
	for _, method := range []string{"Claim", "Finish"} {
		inWorld(t, idem.Options{}, func(w *world) {
			w.a.Link.BreakTimes(method, testkit.LoseReply, 1)
			w.do(w.a, fails(idem.Retryable(errors.New("busy"))))
			w.wantState(idem.Absent)
			w.a.Link.BreakTimes(method, testkit.LoseReply, 1)
			w.wantValue(w.do(w.a, returns("first")), "first")
			w.wantValue(w.do(w.b, returns("second")), "first")
			w.wantRuns(2)
		})
	}
}

func TestUnstoredClaimRunsNothingAndBlocksNothing(t *testing.T) {
	for name, fault := range storeFaults {
		t.Run(name, func(t *testing.T) {
			inWorld(t, idem.Options{}, func(w *world) {
				w.a.Link.Break("", fault)
				got := w.do(w.a, returns("first"))
				if w.wantRefusal(got, idem.ErrStoreUnavailable, true).RetryAfter <= 0 || !w.a.Logs.Has("the store failed") {
					w.Error("there is no Retry-After, or no log line")
				}
				w.wantWithin(got, 5*time.Second)
				w.wantRuns(0)

				time.Sleep(time.Minute)
				w.a.Link.Heal()
				time.Sleep(5 * time.Second)
				w.a.Link.Deliver() // the claims arrive after their release
				w.wantState(idem.Absent)
				w.wantValue(w.do(w.a, returns("second")), "second")
			})
		})
	}
}

func TestStrayCopyOfAClaimDoesNotStickAfterARelease(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.a.Link.BreakTimes("Claim", testkit.Delay, 1)
		w.do(w.a, fails(idem.Retryable(errors.New("busy"))))
		w.a.Link.Deliver()
		w.wantState(idem.Absent)
	})
}

func TestClaimThatUsedUpItsLeaseStartsNoWork(t *testing.T) {
	inWorld(t, withPolicy(idem.Policy{Lease: time.Second}), func(w *world) {
		w.a.Link.BreakTimes("Claim", testkit.Hang, 1)
		w.wantRefusal(w.do(w.a, returns("first")), idem.ErrStoreUnavailable, true)
		w.wantValue(w.do(w.b, returns("second")), "second")
	})
}

func TestUnstoredResultReachesItsCallerAndLaterTheStore(t *testing.T) {
	for _, fault := range []testkit.Fault{testkit.Drop, testkit.Hang} {
		inWorld(t, rerun, func(w *world) {
			w.a.Link.Break("Finish", fault)
			w.wantWithin(w.wantValue(w.do(w.a, returns("first")), "first"), 5*time.Second)
			w.wantRefusal(w.do(w.b, returns("second")), idem.ErrInProgress, true)
			time.Sleep(10 * time.Minute)
			w.wantRefusal(w.do(w.b, returns("second")), idem.ErrOutcomeUnknown, true)
			w.a.Link.Heal()
			time.Sleep(5 * time.Second)
			w.wantValue(w.do(w.b, returns("second")), "first")
		})
	}
}

func TestWaiterIsToldWhenTheStoreHangs(t *testing.T) {
	inWorld(t, withPolicy(idem.Policy{Wait: time.Minute}), func(w *world) {
		first := w.start(w.a, takes(20*time.Second, "first"))
		w.b.Link.Break("Get", testkit.Hang)
		got := w.do(w.b, returns("second"))
		w.wantRefusal(got, idem.ErrStoreUnavailable, true)
		w.wantWithin(got, 5*time.Second)
		<-first
	})
}

func TestBudgetsRefuseNewWorkAndRecover(t *testing.T) {
	other := idem.Call{Op: "charge", Key: "other"}
	for name, test := range map[string]struct {
		options idem.Options
		spend   func(*world)
		call    idem.Call
	}{
		"in flight": {idem.Options{MaxInFlight: 2}, func(w *world) { w.startMany(2, w.a, takes(time.Second, "r")) }, other},
		"waiters":   {idem.Options{MaxWaiters: 3}, func(w *world) { w.startMany(4, w.a, takes(time.Second, "r")) }, theCall},
		"background writes": {idem.Options{MaxPendingBytes: 1 << 20}, func(w *world) {
			w.a.Link.Break("Finish", testkit.Drop)
			w.do(w.a, returns(strings.Repeat("r", 1<<20)))
		}, other},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, test.options, func(w *world) {
				test.spend(w)
				got := w.call(w.Context(), w.a, test.call, returns("r"))
				w.wantRefusal(got, idem.ErrOverloaded, true)
				w.wantWithin(got, 0)
				w.wantRuns(1)
				w.a.Link.Heal()
				time.Sleep(5 * time.Second)
				w.wantValue(w.call(w.Context(), w.a, test.call, returns("r")), "r")
			})
		})
	}
}

// Whatever the links do, a key runs once, has one answer, and ends up replayable.
func TestPromisesHoldUnderRandomFaults(t *testing.T) {
	for seed := range uint64(30) {
		inWorld(t, idem.Options{}, func(w *world) {
			instances := []testkit.Instance{w.a, w.b}
			for i, instance := range instances {
				random := rand.New(rand.NewPCG(seed, uint64(i)))
				instance.Link.Inject(func(string) testkit.Fault { return testkit.Fault(max(0, random.IntN(10)-5)) })
			}
			var effects, answers sync.Map
			send := func(on testkit.Instance, key string, random *rand.Rand) answer {
				got := w.call(w.Context(), on, idem.Call{Op: "charge", Key: key}, func(context.Context) (string, error) {
					if time.Sleep(time.Duration(random.IntN(3000)) * time.Millisecond); random.IntN(3) == 0 {
						return "", idem.Retryable(errors.New("busy"))
					}
					if _, again := effects.LoadOrStore(key, true); again {
						w.Errorf("seed %d: key %s ran twice", seed, key)
					}
					return fmt.Sprint(random.Uint64()), nil
				})
				if got.err == nil {
					if first, _ := answers.LoadOrStore(key, got.value); first != got.value {
						w.Errorf("seed %d: key %s has two answers", seed, key)
					}
				}
				return got
			}
			var callers sync.WaitGroup
			for caller := range uint64(12) {
				callers.Go(func() {
					random := rand.New(rand.NewPCG(seed, 2+caller))
					for range 15 {
						on := instances[random.IntN(2)]
						send(on, fmt.Sprint(random.IntN(30)), random)
						on.Link.Deliver()
					}
				})
			}
			callers.Wait()
			for _, instance := range instances {
				instance.Link.Heal()
				time.Sleep(10 * time.Second)
				instance.Link.Deliver()
			}
			for key := range 30 {
				got := send(w.a, fmt.Sprint(key), rand.New(rand.NewPCG(seed, 99)))
				if _, stuck := errors.AsType[*idem.Error](got.err); stuck {
					w.Errorf("seed %d: key %d is stuck: %v", seed, key, got.err)
				}
			}
		})
	}
}
