//go:build unix

package brokers_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

func awaitLogs(t *testing.T, instance testkit.Instance, text string, times int) {
	t.Helper()
	testkit.Eventually(t, "the log to say "+text, func() bool { return strings.Count(instance.Logs.String(), text) >= times })
}

func TestCopyOfAHandledMessageIsAcknowledgedAndSkipped(t *testing.T) {
	onEach(t, func(t *testing.T, q queue) {
		var handled journal
		instance := newInstance(t)
		stop := start(t, q, instance.Engine, settings{}, handled.handle)
		q.publish("m1", "first")
		handled.await(t, 1)
		q.publish("m1", "first")
		q.publish("m2", "second")
		handled.await(t, 2)
		testkit.Eventually(t, "the copy", func() bool { return instance.Link.Calls("Claim") >= 3 })
		wantDrained(t, q, stop)
		handled.want(t, "first", "second")
	})
}

func TestMessageRunsAgainAfterAnErrorAndAfterAPanic(t *testing.T) {
	onEach(t, func(t *testing.T, q queue) {
		var handled journal
		q.publish("m1", "pay")
		stop := start(t, q, newInstance(t).Engine, settings{}, func(_ context.Context, text string) error {
			switch handled.add(text) {
			case 1:
				return errors.New("the bank is closed")
			case 2:
				panic("a bug")
			}
			return nil
		})
		handled.await(t, 3)
		wantDrained(t, q, stop)
		handled.want(t, "pay", "pay", "pay")
	})
}

// A slow machine only lowers the count, so this cannot fail by chance.
func wantPauses(t *testing.T, since time.Time, tries int) {
	t.Helper()
	if most := int(time.Since(since)/pause) + 1; tries > most {
		t.Errorf("it tried %d times, and with pauses could have tried %d times", tries, most)
	}
}

func TestFailingMessageStaysWithTheBrokerAndDoesNotSpin(t *testing.T) {
	onEach(t, func(t *testing.T, q queue) {
		var handled journal
		q.publish("m1", "pay")
		began := time.Now()
		stop := start(t, q, newInstance(t).Engine, settings{}, func(_ context.Context, text string) error {
			handled.add(text)
			return errors.New("the bank is closed")
		})
		handled.await(t, 8)
		wantPauses(t, began, len(handled.all()))
		stop()
		wantLeft(t, q, 1)
	})
}

func TestDuplicateOfRunningWorkIsNotAcknowledged(t *testing.T) {
	onEach(t, func(t *testing.T, q queue) {
		store := testkit.MemoryStore(t)
		instance, rival := testkit.NewInstance(t, store, idem.Options{}), testkit.NewInstance(t, store, idem.Options{})
		var failed, handled journal
		failure, copies := newGate(t), 1
		q.publish("m1", "pay")
		stopRival := start(t, q, rival.Engine, settings{}, func(_ context.Context, text string) error {
			failed.add(text)
			<-failure.opened
			return errors.New("the bank is closed")
		})
		failed.await(t, 1)
		stop := start(t, q, instance.Engine, settings{policy: idem.Policy{Wait: idem.NoWait}}, handled.handle)
		testkit.Eventually(t, "a copy to meet the running work", func() bool {
			q.publish("m1", "pay")
			copies++
			time.Sleep(pause)
			return instance.Logs.Has("in-progress")
		})
		stop()
		failure.open()
		stopRival()
		handled.want(t)
		wantLeft(t, q, copies)

		claims := instance.Link.Calls("Claim")
		stop = start(t, q, instance.Engine, settings{}, handled.handle)
		testkit.Eventually(t, "every copy", func() bool { return instance.Link.Calls("Claim") >= claims+copies })
		wantDrained(t, q, stop)
		handled.want(t, "pay")
	})
}

func TestStoreOutageAcknowledgesNothingAndDoesNotSpin(t *testing.T) {
	onEach(t, func(t *testing.T, q queue) {
		var handled journal
		instance := newInstance(t)
		instance.Link.Break("", testkit.Drop)
		q.publish("m1", "pay")
		began := time.Now()
		stop := start(t, q, instance.Engine, settings{}, handled.handle)
		awaitLogs(t, instance, "store-unavailable", 5)
		wantPauses(t, began, strings.Count(instance.Logs.String(), "store-unavailable"))
		stop()
		handled.want(t)
		wantLeft(t, q, 1)

		stop = start(t, q, instance.Engine, settings{}, handled.handle)
		awaitLogs(t, instance, "store-unavailable", strings.Count(instance.Logs.String(), "store-unavailable")+1)
		instance.Link.Heal()
		handled.await(t, 1)
		wantDrained(t, q, stop)
		handled.want(t, "pay")
	})
}

func TestMessageThatCannotBeHandledIsKeptUntilGiveUpTakesIt(t *testing.T) {
	for code, id := range map[idem.Code]string{idem.ErrKeyMissing: "", idem.ErrKeyReused: "m1"} {
		t.Run(string(code), func(t *testing.T) {
			onEach(t, func(t *testing.T, q queue) {
				var handled, causes journal
				instance := newInstance(t)
				stop := start(t, q, instance.Engine, settings{}, handled.handle)
				q.publish("m1", "first")
				handled.await(t, 1)
				q.publish(id, "card 4242")
				awaitLogs(t, instance, string(code), 2)
				stop()
				wantLeft(t, q, 1)

				stop = start(t, q, instance.Engine, settings{giveUp: func(cause error) error {
					if !errors.Is(cause, code) {
						t.Errorf("the cause is %v", cause)
					}
					causes.add(cause.Error())
					return nil
				}}, handled.handle)
				causes.await(t, 1)
				wantDrained(t, q, stop)
				handled.want(t, "first")
				if instance.Logs.Has("card 4242") {
					t.Errorf("the log has the payload:\n%s", instance.Logs)
				}
			})
		})
	}
}

func TestStoppingFinishesTheCurrentMessageAndLosesNoOther(t *testing.T) {
	onEach(t, func(t *testing.T, q queue) {
		var handled journal
		engine := newInstance(t).Engine
		for _, id := range []string{"a", "b", "c"} {
			q.publish(id, id)
		}
		background(t, func(ctx context.Context) error {
			ctx, stop := context.WithCancel(ctx)
			defer stop()
			err := q.consume(ctx, engine, settings{}, func(ctx context.Context, text string) error {
				stop()
				handled.add(text)
				return ctx.Err()
			})
			if err != nil {
				return err
			}
			return q.consume(t.Context(), engine, settings{}, handled.handle)
		})
		handled.await(t, 3)
		wantLeft(t, q, 0)
		for _, id := range []string{"a", "b", "c"} {
			if times := handled.add(id) - 1; times != 1 {
				t.Errorf("%s was handled %d times", id, times)
			}
		}
	})
}
