package idem_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

func (w *world) shutDown(limit time.Duration) <-chan error {
	stopped := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		stopped <- w.a.Shutdown(ctx)
	}()
	synctest.Wait()
	return stopped
}

func TestShutdownLetsRunningWorkFinish(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		first := w.start(w.a, func(ctx context.Context) (string, error) {
			time.Sleep(50 * time.Second) // needs renewals
			inner := w.call(ctx, w.a, idem.Call{Op: "mail", Key: "k"}, returns("sent"))
			return inner.value, errors.Join(inner.err, ctx.Err())
		})
		stopped := w.shutDown(time.Hour)
		w.wantRefusal(w.call(w.Context(), w.a, idem.Call{Op: "charge", Key: "new"}, returns("new")), idem.ErrOverloaded, true)
		if err := w.a.Ready(w.Context()); err == nil {
			w.Error("it says that it is ready")
		}
		if err := <-stopped; err != nil {
			w.Fatal(err)
		}
		w.wantState(idem.Done)
		w.wantValue(<-first, "sent")
	})
}

func TestShutdownDrainsBackgroundWrites(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.a.Link.Break("Finish", testkit.Drop)
		w.do(w.a, returns("first"))
		stopped := w.shutDown(time.Minute)
		time.AfterFunc(10*time.Second, w.a.Link.Heal)
		if err := <-stopped; err != nil {
			w.Fatal(err)
		}
		w.wantState(idem.Done)
	})
}

func TestShutdownThatRunsOutOfTimeNamesWhatItLost(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		w.a.Link.Break("Finish", testkit.Drop)
		w.call(w.Context(), w.a, idem.Call{Op: "charge", Key: "unwritten"}, returns("r"))
		running := w.start(w.a, untilCancelled)
		if err := <-w.shutDown(time.Second); !errors.Is(err, context.DeadlineExceeded) {
			w.Fatalf("Shutdown = %v", err)
		}
		if got := <-running; !errors.Is(got.err, idem.ErrShutdown) {
			w.Errorf("the work ended with %v", got.err)
		}
		if !w.a.Logs.Has("shutdown lost a write") || !w.a.Logs.Has("key=unwritten") || !w.a.Logs.Has("shutdown cancelled running work") {
			w.Errorf("the log is:\n%s", w.a.Logs)
		}
	})
}

func TestShutdownOfAnIdleEngineNeedsNoTime(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		for range 2 {
			if err := <-w.shutDown(0); err != nil {
				w.Fatal(err)
			}
		}
	})
}
