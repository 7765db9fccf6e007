package idemmq_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq"
	"github.com/idem/idem/internal/testkit"
)

func TestPausesGrowForEachMessageUpToTheLimit(t *testing.T) {
	inBubble(t, func(r rig) {
		c := r.consumer(options{})
		for _, seconds := range []time.Duration{1, 2, 4, 8, 16, 30, 30} {
			if delay, most := c.wantRetry(m1, fail, errClosed).Delay, seconds*time.Second; delay > most || delay < most*3/4 {
				r.Errorf("the pause is %v, want about %v", delay, most)
			}
		}
		if delay := c.wantRetry(message{ID: "other"}, fail, errClosed).Delay; delay != time.Second {
			r.Errorf("another message's first pause is %v", delay)
		}
	})
}

func TestHandlerThatStopsHalfWayRunsAgainAsASecondAttempt(t *testing.T) {
	inBubble(t, func(r rig) {
		c, m2 := r.consumer(options{}), message{ID: "m2"}
		c.wantRetry(m1, func(context.Context) error { panic(string(m1.Payload)) }, nil)
		go c.deliver(m2, func(context.Context) error { runtime.Goexit(); return nil })
		synctest.Wait()
		if first, second := c.wantRun(m1), c.wantRun(m2); first != 2 || second != 2 {
			r.Errorf("the attempts are %d and %d", first, second)
		}
		if r.Logs.Has("4242") || !r.Logs.Has("failure_test.go") {
			r.Errorf("the log should say where it panicked, and not with what:\n%s", r.Logs)
		}
	})
}

func TestHandlerThatSaysItDidNothingIsNotAcknowledged(t *testing.T) {
	inBubble(t, func(r rig) {
		c := r.consumer(options{Policy: idem.Policy{OnFailure: idem.Hold}})
		c.wantRetry(m1, func(ctx context.Context) error { idem.MarkRetryable(ctx); return nil }, nil)
		c.wantRetry(m1, func(ctx context.Context) error { idem.MarkRetryable(ctx); return errClosed }, errClosed)
		c.wantRetry(m1, func(context.Context) error { return idem.Retryable(errClosed) }, errClosed)
		c.wantRun(m1)
	})
}

func TestUncertainWorkRunsAgainOnlyAfterItsTimeout(t *testing.T) {
	inBubble(t, func(r rig) {
		c := r.consumer(options{})
		c.wantRetry(m1, func(context.Context) error { return idem.Uncertain(errClosed) }, errClosed)
		c.wantRetry(m1, c.mustNotRun, idem.ErrOutcomeUnknown)
		time.Sleep(61 * time.Second)
		if attempt := c.wantRun(m1); attempt != 2 {
			r.Errorf("the attempt is %d", attempt)
		}
	})
}

func TestDuplicateOfRunningWorkWaitsAndIsAcknowledgedOnlyAfterIt(t *testing.T) {
	inBubble(t, func(r rig) {
		c := r.consumer(options{})
		go c.deliver(m1, func(context.Context) error { time.Sleep(8 * time.Second); return nil })
		synctest.Wait()
		c.wantRetry(m1, c.mustNotRun, idem.ErrInProgress)
		c.wantSkip(m1)
	})
}

func TestMessageOfADeadInstanceRunsOnceThatCannotStillBeWorking(t *testing.T) {
	inBubble(t, func(r rig) {
		dead, c := testkit.NewInstance(r.T, r.store, idem.Options{}), r.consumer(options{})
		go newConsumer(r.T, dead.Engine, options{}).deliver(m1, func(context.Context) error {
			dead.Link.Break("", testkit.Drop)
			<-r.Context().Done()
			return nil
		})
		time.Sleep(45 * time.Second)
		c.wantRetry(m1, c.mustNotRun, idem.ErrOutcomeUnknown)
		time.Sleep(20 * time.Second)
		if attempt := c.wantRun(m1); attempt != 2 {
			r.Errorf("the attempt is %d", attempt)
		}
	})
}

func TestOutageIsWaitedOutInOneDeliveryWithoutSpinning(t *testing.T) {
	inBubble(t, func(r rig) {
		c, began := r.consumer(options{}), time.Now()
		r.Link.Break("Claim", testkit.Drop)
		c.wantRetry(m1, c.mustNotRun, idem.ErrStoreUnavailable)
		if took, claims := time.Since(began), r.Link.Calls("Claim"); took < 4*time.Minute || took > 6*time.Minute || claims > 60 {
			r.Errorf("it sent %d claims in %v", claims, took)
		}
		time.AfterFunc(time.Minute, r.Link.Heal)
		c.wantRun(m1)
	})
}

func TestShutdownAcknowledgesNothingNew(t *testing.T) {
	inBubble(t, func(r rig) {
		c := r.consumer(options{GiveUp: func(context.Context, message, error) error { return nil }})
		testkit.Check(r.Shutdown(r.Context()))
		c.wantRetry(m1, c.mustNotRun, idem.ErrOverloaded)
	})
}

func TestWaitEndsWithItsContextButStillPauses(t *testing.T) {
	inBubble(t, func(r rig) {
		ctx, cancel := context.WithCancel(r.Context())
		outcome, began := idemmq.Outcome{Delay: time.Minute}, time.Now()
		if !outcome.Wait(ctx) || time.Since(began) != time.Minute {
			r.Errorf("it waited %v", time.Since(began))
		}
		cancel()
		if began = time.Now(); outcome.Wait(ctx) || time.Since(began) != 100*time.Millisecond {
			r.Errorf("it waited %v", time.Since(began))
		}
	})
}

func TestGiveUpGetsOnlyWhatNoRetryCanHelp(t *testing.T) {
	inBubble(t, func(r rig) {
		answer := func() error { return nil }
		c := r.consumer(options{GiveUp: func(context.Context, message, error) error { return answer() }})
		// The refusal of a call inside the handler says nothing about the message.
		for _, err := range []error{errClosed, &idem.Error{Code: idem.ErrKeyReused}, &idem.Error{Code: idem.ErrStoreUnavailable}} {
			began := time.Now()
			if c.wantRetry(m1, func(context.Context) error { return err }, err); time.Since(began) > 0 {
				r.Errorf("%v was taken for an outage", err)
			}
		}
		permanent := func(context.Context) error { return idemmq.Permanent(errClosed) }
		if outcome := c.deliver(m1, permanent); outcome.Action != idemmq.Discard || !errors.Is(outcome.Err, errClosed) {
			r.Errorf("got %+v", outcome)
		}
		for _, answer = range []func() error{func() error { return errors.New("no room") }, func() error { panic("a bug") }} {
			c.wantRetry(m1, permanent, errClosed)
		}
		c.wantRun(m1) // as when it is brought back from a dead-letter queue
	})
}

func TestHoldNeverRunsAFailureAgainNorAcknowledgesIt(t *testing.T) {
	inBubble(t, func(r rig) {
		c, m2 := r.consumer(options{Policy: idem.Policy{OnFailure: idem.Hold}}), message{ID: "m2"}
		c.wantRetry(m1, fail, errClosed)
		if replayed, ok := errors.AsType[*idem.ReplayedError](c.wantRetry(m1, c.mustNotRun, nil).Err); !ok || replayed.Message != errClosed.Error() {
			r.Errorf("the redelivery got %v", replayed)
		}
		c.wantRetry(m2, func(context.Context) error { panic("a bug") }, idem.ErrOutcomeUnknown)
		c.wantRetry(m2, c.mustNotRun, idem.ErrOutcomeUnknown)
	})
}
