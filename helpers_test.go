package idem_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

const day = 24 * time.Hour

// world is two instances on one store, on a clock that only moves when all wait.
type world struct {
	*testing.T
	store idem.Store
	a, b  testkit.Instance
	runs  atomic.Int32
	hook  idem.RecoverFunc[string]
}

func inWorld(t *testing.T, options idem.Options, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store := testkit.MemoryStore(t)
		test(&world{T: t, store: store, a: testkit.NewInstance(t, store, options), b: testkit.NewInstance(t, store, options)})
	})
}

func withPolicy(policy idem.Policy) idem.Options { return idem.Options{Policy: policy} }

var rerun = withPolicy(idem.Policy{OnFailure: idem.Rerun})

type work = func(context.Context) (string, error)

func returns(value string) work { return takes(0, value) }

func fails(err error) work { return func(context.Context) (string, error) { return "", err } }

// takes pays no heed to its context.
func takes(d time.Duration, value string) work {
	return func(context.Context) (string, error) {
		time.Sleep(d)
		return value, nil
	}
}

func untilCancelled(ctx context.Context) (string, error) {
	<-ctx.Done()
	return "", context.Cause(ctx)
}

type answer struct {
	value string
	err   error
	took  time.Duration
}

func (w *world) call(ctx context.Context, on testkit.Instance, call idem.Call, work work) answer {
	start := time.Now()
	value, err := idem.DoOrRecover(ctx, on.Engine, call, func(ctx context.Context) (string, error) {
		w.runs.Add(1)
		return work(ctx)
	}, w.hook)
	return answer{value, err, time.Since(start)}
}

var theCall = idem.Call{Op: "charge", Key: "k"}

func (w *world) do(on testkit.Instance, work work) answer {
	return w.call(w.Context(), on, theCall, work)
}

// start returns once the call has got as far as it can without time passing.
func (w *world) start(on testkit.Instance, work work) <-chan answer {
	return w.startCall(on, theCall, work)
}

func (w *world) startCall(on testkit.Instance, call idem.Call, work work) <-chan answer {
	answered := make(chan answer, 1)
	go func() { answered <- w.call(context.Background(), on, call, work) }()
	synctest.Wait()
	return answered
}

// crash claims the key on a, and cuts a off for good, as if its process had been killed.
func (w *world) crash() {
	claimed := make(chan struct{})
	w.start(w.a, func(ctx context.Context) (string, error) {
		w.a.Link.Break("", testkit.Drop)
		close(claimed)
		<-w.Context().Done()
		return "", ctx.Err()
	})
	<-claimed
}

func (w *world) panicOn(on testkit.Instance) {
	w.Helper()
	defer func() {
		if cause := recover(); cause != "boom" {
			w.Fatalf("the panic became %v", cause)
		}
	}()
	w.do(on, func(context.Context) (string, error) { panic("boom") })
}

func (w *world) info() idem.Info {
	w.Helper()
	record := testkit.Must(w.store.Get(w.Context(), idem.Identity{Strategy: "call", Op: "charge", Key: "k"}.ID()))
	if record.State == idem.Absent {
		return idem.Info{}
	}
	return testkit.Must(record.Info())
}

func (w *world) wantState(want idem.State) {
	w.Helper()
	if got := w.info().State; got != want {
		w.Fatalf("the record is %v, want %v", got, want)
	}
}

func (w *world) wantValue(got answer, want string) answer {
	w.Helper()
	if got.value != want || got.err != nil {
		w.Fatalf("got %q, %v; want %q", got.value, got.err, want)
	}
	return got
}

func (w *world) wantRefusal(got answer, code idem.Code, retry bool) idem.Error {
	w.Helper()
	refusal, ok := errors.AsType[*idem.Error](got.err)
	if !ok || !errors.Is(got.err, code) || refusal.Retry != retry || got.value != "" {
		w.Fatalf("got %q, %+v; want %s with retry %v", got.value, got.err, code, retry)
	}
	return *refusal
}

func (w *world) wantRuns(want int32) {
	w.Helper()
	if got := w.runs.Load(); got != want {
		w.Fatalf("the work ran %d times, want %d", got, want)
	}
}

func (w *world) wantWithin(got answer, limit time.Duration) {
	w.Helper()
	if got.took > limit {
		w.Fatalf("the answer took %v, want at most %v", got.took, limit)
	}
}
