//go:build unix

package idempgx_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
)

const crowd, callsEach = 20, 15

func inCrowd(call func(key string, n int)) {
	var callers sync.WaitGroup
	for caller := range crowd {
		callers.Go(func() {
			for n := range callsEach {
				call(fmt.Sprint(caller, "-", n), n)
			}
		})
	}
	callers.Wait()
}

func TestACommitOwesNothingToTheTransactionThatItBegins(t *testing.T) {
	t.Parallel()
	a := newApp(t, func(*pgxpool.Config) {})
	testkit.Must(a.admin.Exec(t.Context(), `ALTER TABLE idem_calls ADD CHECK (position('poison'::bytea IN meta) = 0)`))
	var runs, committed atomic.Int64
	work := func(ctx context.Context, tx pgx.Tx) (string, error) {
		runs.Add(1)
		var inherited string
		testkit.Check(tx.QueryRow(ctx, `SELECT coalesce(current_setting('app.tenant', true), '')`).Scan(&inherited))
		testkit.Must(tx.Exec(ctx, `SET LOCAL app.tenant = 'mine'`))
		if inherited != "" {
			t.Error("a transaction has the settings of the one before it")
		}
		return a.count(ctx, tx)
	}
	inCrowd(func(key string, n int) {
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		switch n % 5 {
		case 1:
			key += "poison"
		case 2:
			go leave()
		case 3:
			testkit.Must(a.pool.Exec(ctx, "SELECT 1")) // the pool's other users get their turn
		}
		switch _, err := idemsql.Do(ctx, a.DB, keyed(key), work); {
		case err == nil && n%5 != 1:
			committed.Add(1)
		case n%5 == 1 && errors.Is(err, idem.ErrStoreUnavailable), n%5 == 2 && errors.Is(err, context.Canceled):
		default:
			t.Errorf("%s: %v", key, err)
		}
	})
	a.wantCount(int(committed.Load()))
	if runs.Load() != committed.Load() {
		t.Errorf("%d runs for %d commits", runs.Load(), committed.Load())
	}
	testkit.Eventually(t, "the connection to come back", func() bool { return a.pool.Stat().AcquiredConns() == 0 })

	before := a.pool.Stat().AcquireCount()
	inCrowd(func(key string, _ int) { testkit.Must(idemsql.Do(t.Context(), a.DB, keyed("plain"+key), work)) })
	if trips := a.pool.Stat().AcquireCount() - before; trips >= crowd*callsEach {
		t.Errorf("the connection went through the pool %d times", trips)
	}
}

func TestAPoolWithHooksPreparesEveryTransaction(t *testing.T) {
	t.Parallel()
	type tenantKey struct{}
	a := newApp(t, func(config *pgxpool.Config) {
		config.PrepareConn = func(ctx context.Context, conn *pgx.Conn) (bool, error) {
			_, err := conn.Exec(ctx, `SELECT set_config('app.tenant', $1, false)`, fmt.Sprint(ctx.Value(tenantKey{})))
			return true, err
		}
	})
	inCrowd(func(key string, _ int) {
		tenant, err := idemsql.Do(context.WithValue(t.Context(), tenantKey{}, key), a.DB, keyed(key), func(ctx context.Context, tx pgx.Tx) (tenant string, err error) {
			err = tx.QueryRow(ctx, `SHOW app.tenant`).Scan(&tenant)
			return tenant, err
		})
		if tenant != key {
			t.Errorf("%s ran as %q: %v", key, tenant, err)
		}
	})
}

func TestACommitDoesNotWaitForTheNextCallersTableLock(t *testing.T) {
	t.Parallel()
	a := newApp(t, func(*pgxpool.Config) {})
	blocker := testkit.Must(a.admin.Begin(t.Context()))
	var locking, next sync.WaitGroup
	testkit.Must(idemsql.Do(t.Context(), a.DB, keyed("first"), func(ctx context.Context, tx pgx.Tx) (string, error) {
		locking.Go(func() { testkit.Must(blocker.Exec(t.Context(), "LOCK idem_calls IN SHARE MODE")) })
		next.Go(func() { testkit.Must(idemsql.Do(t.Context(), a.DB, keyed("next"), a.count)) })
		testkit.Eventually(t, "the table lock to be asked for", func() bool {
			return a.number("SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'idem_calls'::regclass") > 0
		})
		return a.count(ctx, tx)
	}))
	locking.Wait()
	testkit.Check(blocker.Rollback(t.Context()))
	next.Wait()
	a.wantCount(2)
}

func TestSlowTransactionsEachGoThroughThePool(t *testing.T) {
	t.Parallel()
	a := newApp(t, func(*pgxpool.Config) {})
	before := a.pool.Stat().AcquireCount()
	var callers sync.WaitGroup
	for range 5 {
		callers.Go(func() {
			testkit.Must(idemsql.Do(t.Context(), a.DB, keyed(rand.Text()), func(ctx context.Context, tx pgx.Tx) (int, error) {
				_, err := tx.Exec(ctx, "SELECT pg_sleep(0.1)")
				return 0, err
			}))
		})
	}
	callers.Wait()
	if a.pool.Stat().AcquireCount()-before < 5 {
		t.Error("the pool's other users would have waited for them all")
	}
}
