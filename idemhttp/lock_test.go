package idemhttp_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/lock"
)

type breakable struct {
	lock.Backend
	down atomic.Bool
}

func (b *breakable) ChangeLock(ctx context.Context, change lock.Change) (lock.Outcome, error) {
	if b.down.Load() {
		return lock.Outcome{}, errors.New("down")
	}
	return b.Backend.ChangeLock(ctx, change)
}

func onTea(t *testing.T) (idemhttp.Lock, *breakable) {
	t.Helper()
	backend := &breakable{Backend: testkit.MemoryStore(t)}
	locker := testkit.Must(lock.New(backend, lock.Options{Logger: new(testkit.Log).Logger()}))
	t.Cleanup(func() { testkit.Check(locker.Shutdown(context.Background())) })
	return idemhttp.Lock{Locker: locker, Name: func(*http.Request) string { return "tea" }}, backend
}

func TestWaitingForTheLockDoesNotUseUpTheHandlersTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tea, _ := onTea(t)
		s := newService(t, idemhttp.Options{Lock: tea, Policy: idem.Policy{Timeout: 2 * time.Second}}, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(1900 * time.Millisecond)
			testkit.Check(tea.Locker.Do(r.Context(), "tea", func(ctx context.Context) error { return ctx.Err() })) // which re-enters
			created(w, r)
		})
		held := testkit.Must(tea.Locker.Lock(t.Context(), "tea"))
		time.AfterFunc(4900*time.Millisecond, func() { testkit.Check(held.Unlock()) })
		first := s.post().WantFresh(t, 201)
		s.post().WantReplayOf(t, first)
	})
}

func TestLostLockCancelsTheHandlerAndIsNoStoredFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tea, backend := onTea(t)
		s := newService(t, idemhttp.Options{Lock: tea}, func(w http.ResponseWriter, r *http.Request) {
			backend.down.Store(true)
			if <-r.Context().Done(); !errors.Is(context.Cause(r.Context()), lock.ErrLost) || lock.Token(r.Context()) == 0 {
				t.Error(context.Cause(r.Context()))
			}
			w.WriteHeader(http.StatusInternalServerError)
		})
		s.post().WantRefusal(t, 502, "outcome-unknown", false)
		s.post().WantRefusal(t, 500, "outcome-unknown", false)
		for range 2 {
			s.send("POST", "/pay", "", "Idempotency-Key: other").WantRefusal(t, 503, "store-unavailable", true)
		}
		s.wantRuns(1)
	})
}

func TestPanicFreesTheLock(t *testing.T) {
	tea, _ := onTea(t)
	s := newService(t, idemhttp.Options{Lock: tea, Policy: idem.Policy{Wait: idem.NoWait}}, func(http.ResponseWriter, *http.Request) { panic("boom") })
	s.post().WantRefusal(t, 502, "outcome-unknown", false)
	s.send("POST", "/pay", "").WantRefusal(t, 502, "outcome-unknown", false)
	testkit.Check(testkit.Must(tea.Locker.TryLock(t.Context(), "tea")).Unlock())
}

func TestRoutesLockBehindAGuardForAllRoutes(t *testing.T) {
	tea, _ := onTea(t)
	s := newService(t, idemhttp.Options{Lock: tea, Policy: idem.Policy{Wait: idem.NoWait}}, created)
	s.handler = testkit.Must(idemhttp.New(s.Engine, idemhttp.Options{})).Wrap(s.handler)
	held := testkit.Must(tea.Locker.Lock(t.Context(), "tea"))
	s.post().WantRefusal(t, 409, "lock-busy", true)
	s.send("GET", "/pay", "").WantFresh(t, 201)
	testkit.Check(held.Unlock())
	first := s.post().WantFresh(t, 201)
	s.post().WantReplayOf(t, first)
}

func TestLockThatCouldNotWorkIsRefused(t *testing.T) {
	tea, _ := onTea(t)
	s := newService(t, idemhttp.Options{Lock: idemhttp.Lock{Locker: tea.Locker, Name: func(*http.Request) string { return " " }}}, created)
	s.post().WantRefusal(t, 400, "key-missing", false)
	for text, options := range map[string]idemhttp.Lock{
		"Locker is nil": {From: []string{"path:sku"}},
		"nothing names": {Locker: tea.Locker},
		"choose one":    {Locker: tea.Locker, From: []string{"path:sku"}, Name: tea.Name},
		"not a source":  {Locker: tea.Locker, From: []string{"sku"}},
	} {
		if _, err := idemhttp.New(s.Engine, idemhttp.Options{Lock: options}); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
}

func TestHandlerThatHangsDoesNotKeepTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tea, _ := onTea(t)
		s := newService(t, idemhttp.Options{Lock: tea}, func(w http.ResponseWriter, r *http.Request) {
			// The guard gives up after the timeout. The lock then lapses after its lease and one more timeout.
			wait := 2*idem.DefaultPolicy().Timeout + idem.DefaultPolicy().Lease + time.Second
			testkit.Check(testkit.Must(tea.Locker.With(lock.Policy{Wait: wait}).Lock(t.Context(), "tea")).Unlock())
			created(w, r)
		})
		s.post().WantFresh(t, 201)
	})
}

func TestLockOutlastsARequestThatMayStillBeRunning(t *testing.T) {
	const timeout, lease = time.Minute, time.Second
	for name, giveUp := range map[string]func(*http.Request, *breakable, *lock.Locker){
		"the store is lost, as when the process dies": func(r *http.Request, backend *breakable, _ *lock.Locker) {
			backend.down.Store(true)
			<-r.Context().Done()
		},
		"the reply is lost":  func(*http.Request, *breakable, *lock.Locker) {},
		"the timeout passes": func(r *http.Request, _ *breakable, _ *lock.Locker) { <-r.Context().Done() },
		"a shutdown runs out of time": func(r *http.Request, _ *breakable, locker *lock.Locker) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), time.Second)
			defer cancel()
			_ = locker.Shutdown(ctx) // this request is what it waits for
		},
	} {
		for _, header := range []string{"Idempotency-Key: k", "X-Other: k"} {
			t.Run(name+", with "+header, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					tea, backend := onTea(t)
					options := idemhttp.Options{Lock: tea, Policy: idem.Policy{Timeout: timeout, Lease: lease}}
					s := newService(t, options, func(_ http.ResponseWriter, r *http.Request) {
						giveUp(r, backend, tea.Locker)
						panic(http.ErrAbortHandler)
					})
					s.send("POST", "/pay", "", header)
					gaveUp := time.Now()

					other := testkit.Must(lock.New(backend.Backend, lock.Options{Policy: lock.Policy{Wait: time.Hour}}))
					testkit.Check(testkit.Must(other.Lock(t.Context(), "tea")).Unlock())
					if took := time.Since(gaveUp); took < timeout || took > timeout+2*lease {
						t.Errorf("the lock was free %v after the guard gave up", took)
					}
				})
			})
		}
	}
}
