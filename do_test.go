package idem_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
)

func doValue[T any](w *world, key string, value T) (T, error) {
	return idem.Do(w.Context(), w.a.Engine, idem.Call{Op: "charge", Key: key}, func(context.Context) (T, error) {
		w.runs.Add(1)
		return value, nil
	})
}

func TestFirstResultIsDecodedLikeAReplay(t *testing.T) {
	type receipt struct {
		ID     string
		At     time.Time
		hidden int
	}
	inWorld(t, idem.Options{}, func(w *world) {
		first, err := doValue(w, "k", receipt{"r1", time.Now(), 7})
		second, _ := doValue(w, "k", receipt{ID: "r2"})
		if err != nil || first.ID != "r1" || first.hidden != 0 || first != second {
			w.Fatalf("got %+v, %v, and then %+v", first, err, second)
		}
		if _, err := doValue(w, "k", 5); !errors.Is(err, idem.ErrResultNotStored) {
			w.Fatalf("as another type it gave %v", err)
		}
	})
}

func TestTypesThatJSONWouldEmptyAreRefusedBeforeTheWork(t *testing.T) {
	type money struct{ cents int }
	type order struct{ Total money }
	inWorld(t, idem.Options{}, func(w *world) {
		_, resultErr := doValue(w, "k", []*order{{money{1}}})
		_, channelErr := doValue(w, "k", make(chan int))
		inputErr := w.call(w.Context(), w.a, idem.Call{Op: "charge", Key: "k", Input: order{money{1}}}, returns("r")).err
		opErr := w.call(w.Context(), w.a, idem.Call{Key: "k"}, returns("r")).err
		for err, want := range map[error]string{resultErr: "money has no exported", inputErr: "money has no exported", channelErr: "chan int", opErr: "Call.Op"} {
			if err == nil || !strings.Contains(err.Error(), want) {
				w.Errorf("got %v, want an error with %q", err, want)
			}
		}
		w.wantRuns(0)
	})
}

func TestInputIsComparedByMeaning(t *testing.T) {
	type before struct{ Amount, Account int }
	type after struct{ Account, Amount int }
	inWorld(t, idem.Options{}, func(w *world) {
		for _, input := range []any{before{Amount: 1, Account: 2}, &after{Amount: 1, Account: 2}, map[string]int{"Account": 2, "Amount": 1}} {
			w.wantValue(w.call(w.Context(), w.a, idem.Call{Op: "charge", Key: "k", Input: input}, returns("r")), "r")
		}
		w.wantRuns(1)
	})
}

func TestResultThatCannotBeStoredIsNotRunAgain(t *testing.T) {
	inWorld(t, rerun, func(w *world) {
		large := strings.Repeat("x", 5<<20)
		if got, err := doValue(w, "large", large); got != large || err != nil {
			w.Fatalf("the first caller got %d bytes, %v", len(got), err)
		}
		_, largeErr := doValue(w, "large", large)
		_, firstErr := doValue(w, "nan", math.NaN())
		_, secondErr := doValue(w, "nan", 1.0)
		for _, err := range []error{largeErr, firstErr, secondErr} {
			if !errors.Is(err, idem.ErrResultNotStored) {
				w.Errorf("got %v", err)
			}
		}
		w.wantRuns(2)
	})
}

func TestCancelledCallerStartsNothing(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		ctx, cancel := context.WithCancel(w.Context())
		cancel()
		if got := w.call(ctx, w.a, theCall, returns("r")); !errors.Is(got.err, context.Canceled) {
			w.Fatalf("got %v", got.err)
		}
		w.wantState(idem.Absent)
	})
}

func TestMarksLeaveNilAlone(t *testing.T) {
	if idem.Retryable(nil) != nil || idem.Uncertain(nil) != nil || idem.Attempt(t.Context()) != 0 {
		t.Fatal("a mark made something of nothing")
	}
}

func TestInputThatJSONWouldEmptyNeverMatchesAnother(t *testing.T) {
	type money struct{ cents int }
	type payment struct{ Amount big.Int }
	inWorld(t, idem.Options{}, func(w *world) {
		with := func(input any) answer {
			return w.call(w.Context(), w.a, idem.Call{Op: "charge", Key: "k", Input: input}, returns("r"))
		}
		for _, hidden := range []any{map[string]any{"amount": money{1}}, map[string]big.Int{"amount": *big.NewInt(1)}, []any{payment{}}} {
			if got := with(hidden); got.err == nil || !strings.Contains(got.err.Error(), "no exported fields") {
				w.Fatalf("%T gave %v", hidden, got.err)
			}
		}
		w.wantValue(with([]any{&payment{*big.NewInt(25)}, struct{}{}}), "r")
		w.wantRefusal(with([]any{&payment{*big.NewInt(26)}, struct{}{}}), idem.ErrKeyReused, false)
		for amount, want := range []error{nil, idem.ErrKeyReused} {
			if got := w.call(w.Context(), w.a, idem.Call{Op: "pay", Key: "k", Input: payment{*big.NewInt(int64(amount))}}, returns("r")); !errors.Is(got.err, want) {
				w.Fatalf("got %v, want %v", got.err, want)
			}
		}
	})
}

func TestResultBehindAnInterface(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		if _, err := doValue[fmt.Stringer](w, "k", time.Second); err == nil || w.runs.Load() > 0 {
			w.Fatalf("a result that cannot be decoded gave %v", err)
		}
		if got, err := doValue[any](w, "k", 9007199254740993); fmt.Sprint(got) != "9007199254740993" {
			w.Fatalf("got %v, %v", got, err)
		}
	})
}
