package idem_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

var errDeclined = errors.New("declined")

func TestChildKeyIsTheSameOnEveryAttemptAndOnlyThen(t *testing.T) {
	engine := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{Policy: idem.Policy{OnFailure: idem.Rerun}}).Engine
	keyOf := func(call idem.Call, name string) (key string) {
		_, _ = idem.Do(t.Context(), engine, call, func(ctx context.Context) (int, error) {
			key = idem.ChildKey(ctx, name)
			return 0, errDeclined
		})
		return key
	}
	call := idem.Call{Op: "pay", Key: "k", Input: 5}
	// If this changes, an outside service would not know a retry that spans an upgrade.
	if first := keyOf(call, "bank"); first != "e6b0a61f8d67ee7cc382c12683bb0e04" || keyOf(call, "bank") != first {
		t.Errorf("got %s", first)
	}
	seen := map[string]bool{}
	for _, key := range []string{
		keyOf(call, "bank"), keyOf(call, "mail"), keyOf(idem.Call{Op: "pay", Key: "k", Input: 6}, "bank"),
		keyOf(idem.Call{Op: "pay", Key: "k", Scope: "bob", Input: 5}, "bank"), idem.ChildKey(t.Context(), "bank"), idem.ChildKey(t.Context(), "bank"),
	} {
		seen[key] = true
	}
	if len(seen) != 6 {
		t.Errorf("the keys are %v", seen)
	}
}

func TestRetryResumesAfterTheLastStepAndAnotherRequestDoesNot(t *testing.T) {
	engine := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{Policy: idem.Policy{OnFailure: idem.Rerun}}).Engine
	var ran []string
	pay := func(amount int, failing string, failure error) (string, error) {
		return idem.Do(t.Context(), engine, idem.Call{Op: "pay", Key: "k", Input: amount}, func(ctx context.Context) (all string, _ error) {
			for _, name := range []string{"a", "b"} {
				result, err := idem.Step(ctx, name, func(context.Context) (string, error) {
					if ran = append(ran, name); name == failing {
						return "", failure
					}
					return fmt.Sprint(name, len(ran)), nil
				})
				if all += result; err != nil {
					return "", err
				}
			}
			return all, nil
		})
	}
	_, harmless := pay(1, "a", idem.Retryable(errDeclined))
	_, failed := pay(5, "b", errDeclined)
	_, _ = pay(5, "b", errDeclined)
	_, other := pay(6, "", nil)
	got, err := pay(5, "", nil)
	if !errors.Is(harmless, errDeclined) || !errors.Is(failed, errDeclined) || !errors.Is(other, idem.ErrKeyReused) || got != "a2b5" || err != nil {
		t.Errorf("got %v, %v, %v, and then %q, %v after the steps %v", harmless, failed, other, got, err, ran)
	}
}
