//go:build unix

package brokertest

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

// Run checks a broker's consumer. It must be called first in a top-level test, which it runs again in the processes that it kills.
func Run(t *testing.T, b Broker) {
	if args := os.Getenv(victimVariable); args != "" {
		victim(t, b, strings.SplitN(args, " ", 4))
	}
	t.Parallel()
	b.run(t, func(Queue) {}, map[string]func(*testing.T, Queue){
		"CopyOfAHandledMessageIsAcknowledgedAndSkipped":    copyOfAHandledMessageIsAcknowledgedAndSkipped,
		"MessageRunsAgainAfterAnErrorAndAfterAPanic":       messageRunsAgainAfterAnErrorAndAfterAPanic,
		"FailingMessageStaysWithTheBrokerAndDoesNotSpin":   failingMessageStaysWithTheBrokerAndDoesNotSpin,
		"DuplicateOfRunningWorkIsNotAcknowledged":          duplicateOfRunningWorkIsNotAcknowledged,
		"StoreOutageAcknowledgesNothingAndDoesNotSpin":     storeOutageAcknowledgesNothingAndDoesNotSpin,
		"StoppingFinishesTheCurrentMessageAndLosesNoOther": stoppingFinishesTheCurrentMessageAndLosesNoOther,
		"MessageWithoutAnIDIsKeptUntilGiveUpTakesIt":       keptUntilGiveUpTakesIt("", idem.ErrKeyMissing),
		"MessageWithAReusedIDIsKeptUntilGiveUpTakesIt":     keptUntilGiveUpTakesIt("m1", idem.ErrKeyReused),
	})
	if b.DeliverOnce != nil {
		b.run(t, b.DeliverOnce, map[string]func(*testing.T, Queue){
			"StoppingUsesUpNoDeliveryOfTheNextMessages": stoppingUsesUpNoDeliveryOfTheNextMessages,
			"MessageBehindARunningCopyKeepsItsDelivery": messageBehindARunningCopyKeepsItsDelivery,
		})
	}
	caller := t.Name()
	t.Run("ConsumerKilledAroundItsCommitTakesEffectExactlyOnce", func(t *testing.T) {
		t.Parallel()
		killAroundCommits(t, b, caller)
	})
}

// run gives each test a new queue, after prepare has seen it.
func (b Broker) run(t *testing.T, prepare func(Queue), tests map[string]func(*testing.T, Queue)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := b.Open(t, b.Address(t), UniqueName())
			q.Create()
			prepare(q)
			test(t, q)
		})
	}
}

func copyOfAHandledMessageIsAcknowledgedAndSkipped(t *testing.T, q Queue) {
	var handled Journal
	instance := NewInstance(t)
	stop := Start(t, q, instance.Engine, Settings{}, handled.Handle)
	q.Publish("m1", "first")
	handled.Await(t, 1)
	q.Publish("m1", "first")
	q.Publish("m2", "second")
	handled.Await(t, 2)
	testkit.Eventually(t, "the copy", func() bool { return instance.Link.Calls("Claim") >= 3 })
	WantDrained(t, q, stop)
	handled.Want(t, "first", "second")
}

func messageRunsAgainAfterAnErrorAndAfterAPanic(t *testing.T, q Queue) {
	var handled Journal
	q.Publish("m1", "pay")
	stop := Start(t, q, NewInstance(t).Engine, Settings{}, func(_ context.Context, text string) error {
		switch handled.Add(text) {
		case 1:
			return errors.New("the bank is closed")
		case 2:
			panic("a bug")
		}
		return nil
	})
	handled.Await(t, 3)
	WantDrained(t, q, stop)
	handled.Want(t, "pay", "pay", "pay")
}

// A slow machine only lowers the count, so this cannot fail by chance.
func wantPauses(t *testing.T, since time.Time, tries int) {
	t.Helper()
	if most := int(time.Since(since)/pause) + 1; tries > most {
		t.Errorf("it tried %d times, and with pauses could have tried %d times", tries, most)
	}
}

func failingMessageStaysWithTheBrokerAndDoesNotSpin(t *testing.T, q Queue) {
	var handled Journal
	q.Publish("m1", "pay")
	began := time.Now()
	stop := Start(t, q, NewInstance(t).Engine, Settings{}, func(_ context.Context, text string) error {
		handled.Add(text)
		return errors.New("the bank is closed")
	})
	handled.Await(t, 8)
	wantPauses(t, began, len(handled.All()))
	stop()
	WantLeft(t, q, 1)
}

func duplicateOfRunningWorkIsNotAcknowledged(t *testing.T, q Queue) {
	store := testkit.MemoryStore(t)
	instance, rival := testkit.NewInstance(t, store, idem.Options{}), testkit.NewInstance(t, store, idem.Options{})
	var failed, handled Journal
	failure, copies := NewGate(t), 1
	q.Publish("m1", "pay")
	stopRival := Start(t, q, rival.Engine, Settings{}, func(_ context.Context, text string) error {
		failed.Add(text)
		<-failure.Opened
		return errors.New("the bank is closed")
	})
	failed.Await(t, 1)
	stop := Start(t, q, instance.Engine, Settings{Policy: idem.Policy{Wait: idem.NoWait}}, handled.Handle)
	testkit.Eventually(t, "a copy to meet the running work", func() bool {
		q.Publish("m1", "pay")
		copies++
		time.Sleep(pause)
		return instance.Logs.Has("in-progress")
	})
	stop()
	failure.Open()
	stopRival()
	handled.Want(t)
	WantLeft(t, q, copies)

	claims := instance.Link.Calls("Claim")
	stop = Start(t, q, instance.Engine, Settings{}, handled.Handle)
	testkit.Eventually(t, "every copy", func() bool { return instance.Link.Calls("Claim") >= claims+copies })
	WantDrained(t, q, stop)
	handled.Want(t, "pay")
}

func storeOutageAcknowledgesNothingAndDoesNotSpin(t *testing.T, q Queue) {
	var handled Journal
	instance := NewInstance(t)
	instance.Link.Break("", testkit.Drop)
	q.Publish("m1", "pay")
	began := time.Now()
	stop := Start(t, q, instance.Engine, Settings{}, handled.Handle)
	AwaitLogs(t, instance, "store-unavailable", 5)
	wantPauses(t, began, strings.Count(instance.Logs.String(), "store-unavailable"))
	stop()
	handled.Want(t)
	WantLeft(t, q, 1)

	stop = Start(t, q, instance.Engine, Settings{}, handled.Handle)
	AwaitLogs(t, instance, "store-unavailable", strings.Count(instance.Logs.String(), "store-unavailable")+1)
	instance.Link.Heal()
	handled.Await(t, 1)
	WantDrained(t, q, stop)
	handled.Want(t, "pay")
}

// keptUntilGiveUpTakesIt publishes a second message with the given id, which the consumer refuses with code.
func keptUntilGiveUpTakesIt(id string, code idem.Code) func(*testing.T, Queue) {
	return func(t *testing.T, q Queue) {
		var handled, causes Journal
		instance := NewInstance(t)
		stop := Start(t, q, instance.Engine, Settings{}, handled.Handle)
		q.Publish("m1", "first")
		handled.Await(t, 1)
		q.Publish(id, "card 4242")
		AwaitLogs(t, instance, string(code), 2)
		stop()
		WantLeft(t, q, 1)

		stop = Start(t, q, instance.Engine, Settings{GiveUp: func(cause error) error {
			if !errors.Is(cause, code) {
				t.Errorf("the cause is %v", cause)
			}
			causes.Add(cause.Error())
			return nil
		}}, handled.Handle)
		causes.Await(t, 1)
		WantDrained(t, q, stop)
		handled.Want(t, "first")
		if instance.Logs.Has("card 4242") {
			t.Errorf("the log has the payload:\n%s", instance.Logs)
		}
	}
}

func stoppingFinishesTheCurrentMessageAndLosesNoOther(t *testing.T, q Queue) {
	var handled Journal
	engine := NewInstance(t).Engine
	for _, id := range []string{"a", "b", "c"} {
		q.Publish(id, id)
	}
	Background(t, func(ctx context.Context) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		err := q.Consume(ctx, engine, Settings{}, func(ctx context.Context, text string) error {
			stop()
			handled.Add(text)
			return ctx.Err()
		})
		if err != nil {
			return err
		}
		return q.Consume(t.Context(), engine, Settings{}, handled.Handle)
	})
	handled.Await(t, 3)
	WantLeft(t, q, 0)
	for _, id := range []string{"a", "b", "c"} {
		if times := handled.Add(id) - 1; times != 1 {
			t.Errorf("%s was handled %d times", id, times)
		}
	}
}
