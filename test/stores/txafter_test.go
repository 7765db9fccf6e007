//go:build unix

package stores_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/memstore"
)

func (a *app[Tx]) newLocker() *lock.Locker {
	store := memstore.New(memstore.Options{})
	locker := testkit.Must(lock.New(store, lock.Options{}))
	a.Cleanup(func() { testkit.Check(errors.Join(locker.Shutdown(context.Background()), store.Close())) })
	return locker
}

// lockLastsUntilTheCommit looks, in place of unlocking, at what the next holder of a lock would read.
func (a *app[Tx]) lockLastsUntilTheCommit() {
	seen := make(chan int, 4)
	look := func() { seen <- a.number("SELECT n FROM counters WHERE id = 1") }
	write := func(ctx context.Context, tx Tx) error {
		return errors.Join(idem.AfterTransaction(ctx, look), a.add(ctx, tx, 1))
	}
	work := func(ctx context.Context, tx Tx) (int, error) { return 0, write(ctx, tx) }
	committed := 0
	wantSeen := func(name string, commits int) {
		a.Helper()
		committed += commits
		if len(seen) != 1 {
			a.Fatalf("%s: the function was called %d times", name, len(seen))
		}
		if got := <-seen; got != committed {
			a.Errorf("%s: the next holder would read %d, want %d", name, got, committed)
		}
	}
	ctx := a.Context()

	testkit.Check(a.Transact(ctx, write))
	wantSeen("Transact", 1)
	testkit.Must(idemsql.Do(ctx, a.DB, keyed("alone"), work))
	wantSeen("Do", 1)
	testkit.Check(a.Transact(ctx, func(ctx context.Context, _ Tx) error { return failureOf(idemsql.Do(ctx, a.DB, keyed("inner"), work)) }))
	wantSeen("Do in Transact", 1)
	testkit.Check(a.Transact(ctx, func(ctx context.Context, tx Tx) error { return a.Transact(a.Join(ctx, tx), write) }))
	wantSeen("Join of idem's own transaction", 1)
	testkit.Check(a.Transact(ctx, func(ctx context.Context, tx Tx) error {
		a.want(a.Transact(ctx, func(ctx context.Context, tx Tx) error { return errors.Join(write(ctx, tx), errSoldOut) }), errSoldOut)
		return a.add(ctx, tx, 1)
	}))
	wantSeen("a savepoint that is rolled back", 1)
	func() {
		defer func() { _ = recover() }()
		a.Error(a.Transact(ctx, func(ctx context.Context, tx Tx) error { panic(write(ctx, tx)) }))
	}()
	wantSeen("a panic", 0)

	engine := testkit.NewInstance(a, testkit.MemoryStore(a), idem.Options{}).Engine
	testkit.Must(idem.Do(ctx, engine, keyed("steps"), func(ctx context.Context) (int, error) { return idemsql.Step(ctx, a.DB, "count", work) }))
	wantSeen("Step", 1)

	second := newApp(a.T, standard, sqlite.database(a.T))
	testkit.Check(a.Transact(ctx, func(ctx context.Context, tx Tx) error {
		return second.Transact(ctx, func(ctx context.Context, _ *sql.Tx) error { return write(ctx, tx) })
	}))
	wantSeen("another database inside", 1)

	guarded := testkit.Must(idemhttp.New(a.Engine(), idemhttp.Options{})).Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		testkit.Check(a.Transact(r.Context(), write))
	}))
	for _, key := range []string{"k", ""} {
		guarded.ServeHTTP(httptest.NewRecorder(), post(ctx, key))
		wantSeen("a request with the key "+key, 1)
	}

	var kept context.Context
	testkit.Check(a.Transact(ctx, func(ctx context.Context, _ Tx) error { kept = ctx; return nil }))
	testkit.Check(idem.AfterTransaction(kept, look))
	wantSeen("a context that has outlived its transaction", 0)
}

func post(ctx context.Context, key string) *http.Request {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/?sku=tea", http.NoBody)
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	return r
}

func (a *app[Tx]) unseenCommitIsRefused() {
	calls := 0
	unlock := func() { calls++ }

	tx, end := a.begin(a.Context())
	a.want(failureOf(idemsql.Do(a.Join(a.Context(), tx), a.DB, keyed("k"), func(ctx context.Context, tx Tx) (int, error) {
		err := a.add(ctx, tx, 1)
		_ = idem.AfterTransaction(ctx, unlock)
		if calls != 0 {
			a.Error("the function was called under the running work")
		}
		return 0, err
	})), idem.ErrCommitUnseen)
	if err := end(true); err == nil || calls != 1 {
		a.Errorf("in Do: the commit gave %v, and the function was called %d times", err, calls)
	}

	tx, end = a.begin(a.Context())
	testkit.Check(a.add(a.Context(), tx, 1))
	a.want(idem.AfterTransaction(a.Join(a.Context(), tx), unlock), idem.ErrCommitUnseen)
	if err := end(true); err == nil || calls != 2 {
		a.Errorf("outside Do: the commit gave %v, and the function was called %d times", err, calls)
	}

	guard := testkit.Must(idemhttp.New(a.Engine(), idemhttp.Options{Lock: idemhttp.Lock{Locker: a.newLocker(), From: []string{"query:sku"}}}))
	for _, key := range []string{"k", ""} {
		tx, end = a.begin(a.Context())
		response := httptest.NewRecorder()
		guard.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			a.Error("a handler ran under a lock that would end before its commit")
		})).ServeHTTP(response, post(a.Join(a.Context(), tx), key))
		if err := end(true); err == nil || response.Code < 500 {
			a.Errorf("under a route's lock: the commit gave %v, and the response is %d", err, response.Code)
		}
	}
	a.wantCounters(0, 0)

	// After the application's commit there is nothing left to wait for.
	tx, end = a.begin(a.Context())
	ctx := a.Join(a.Context(), tx)
	testkit.Check(errors.Join(a.add(ctx, tx, 1), end(true), idem.AfterTransaction(ctx, unlock)))
	if calls != 3 {
		a.Errorf("after the commit: the function was called %d times", calls)
	}
	a.wantCounters(1, 0)
}

// The second attempt takes the same lock, so it runs only if the first attempt's rollback has freed it.
func TestEachAttemptOfATransactionUnlocksAfterItsOwnEnd(t *testing.T) {
	a := newApp(t, standard, serializable.database(t))
	locker := a.newLocker()
	attempts, unlocks := 0, 0
	testkit.Check(a.Transact(t.Context(), func(ctx context.Context, tx *sql.Tx) error {
		attempts++
		held := testkit.Must(locker.TryLock(ctx, "tea"))
		testkit.Check(idem.AfterTransaction(ctx, func() {
			unlocks++
			a.wantCounters(attempts, 0)
			testkit.Check(held.Unlock())
		}))
		testkit.Check(a.exec(ctx, tx, "SELECT n FROM counters"))
		if attempts == 1 {
			a.run("UPDATE counters SET n = 1 WHERE id = 1")
		}
		return a.add(ctx, tx, 1)
	}))
	if attempts != 2 || unlocks != 2 {
		t.Errorf("%d attempts unlocked %d times", attempts, unlocks)
	}
}
