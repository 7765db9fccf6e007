//go:build unix

package stores_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

func TestTransactionOnAHungDatabaseIsRefusedAndServiceResumes(t *testing.T) {
	onEach(t, []backend{postgres, mariadb}, func(t *testing.T, db database) {
		a, proxy := newApp(t, standard, db), testkit.Must(testserver.NewProxy(db.address()))
		defer proxy.Close()
		remote := a.start(proxy.Address, 3, idem.Policy{})
		var callers sync.WaitGroup
		callers.Go(func() {
			err := failureOf(idemsql.Do(t.Context(), remote.DB, keyed("k"), func(ctx context.Context, tx *sql.Tx) (string, error) {
				defer func() {
					proxy.Set(testserver.Hung)
					for _, key := range []string{"a", "a", "b", "c", "d"} {
						callers.Go(func() { wantRetry(t, failureOf(idemsql.Do(t.Context(), remote.DB, keyed(key), a.count))) })
					}
				}()
				return a.count(ctx, tx)
			}))
			wantRetry(t, err)
		})
		callers.Wait()
		proxy.Set(testserver.Pass)
		testkit.Eventually(t, "service", func() bool { return failureOf(idemsql.Do(t.Context(), remote.DB, keyed("k"), a.count)) == nil })
		a.wantCounters(1, 0)
	})
}

func TestRetryOfFinishedWorkOnAHungDatabaseIsNotToldThatItIsRunning(t *testing.T) {
	onEach(t, []backend{postgres, mariadb}, func(t *testing.T, db database) {
		a, proxy := newApp(t, standard, db), testkit.Must(testserver.NewProxy(db.address()))
		defer proxy.Close()
		remote := a.start(proxy.Address, 3, idem.Policy{})
		testkit.Must(idemsql.Do(t.Context(), remote.DB, keyed("k"), a.count))
		proxy.Set(testserver.Hung)
		wantRetry(t, failureOf(idemsql.Do(t.Context(), remote.DB, keyed("k"), a.count)))
	})
}

// The duplicate queues behind a caller in its own process, whose work has been overtaken.
func TestDuplicateGetsTheResultThatWasCommittedElsewhere(t *testing.T) {
	onEach(t, []backend{postgres, mariadb}, func(t *testing.T, db database) {
		a, proxy := newApp(t, standard, db), testkit.Must(testserver.NewProxy(db.address()))
		defer proxy.Close()
		direct := a.instance
		a.instance = a.start(proxy.Address, 3, idem.Policy{Wait: idem.NoWait})
		end := a.hold("k")
		defer end(errSoldOut)
		proxy.Set(testserver.Down)
		first := testkit.Must(idemsql.Do(t.Context(), direct.DB, keyed("k"), a.count))
		testkit.Eventually(t, "store-unavailable", func() bool {
			return errors.Is(failureOf(idemsql.Do(t.Context(), a.DB, keyed("k"), a.count)), idem.ErrStoreUnavailable)
		})
		proxy.Set(testserver.Pass)
		testkit.Eventually(t, "the result", func() bool {
			got, _ := idemsql.Do(t.Context(), a.DB, keyed("k"), a.count)
			return got == first
		})
		a.wantCounters(1, 0)
	})
}

func TestDuplicateOfWorkThatHoldsTheOnlyConnectionIsInProgress(t *testing.T) {
	onEach(t, []backend{sqlite, postgres, mariadb}, func(t *testing.T, db database) {
		a := newApp(t, standard, db)
		a.instance = a.start(a.address(), 1, idem.Policy{Wait: idem.NoWait})
		defer a.hold("k")(nil)
		a.want(failureOf(idemsql.Do(t.Context(), a.DB, keyed("k"), a.count)), idem.ErrInProgress)
	})
}

func TestDuplicateBehindAStalledCommitIsNotToldThatItIsRunning(t *testing.T) {
	onEach(t, []backend{postgres, mariadb}, func(t *testing.T, db database) {
		a, proxy := newApp(t, standard, db), testkit.Must(testserver.NewProxy(db.address()))
		defer proxy.Close()
		a.instance = a.start(proxy.Address, 3, idem.Policy{Wait: 2 * time.Second})
		end := a.hold("k")
		proxy.Set(testserver.Hung)
		var first sync.WaitGroup
		defer first.Wait()
		first.Go(func() { end(nil) })
		wantRetry(t, failureOf(idemsql.Do(t.Context(), a.DB, keyed("k"), a.count)))
	})
}

func wantRetry(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, idem.ErrStoreUnavailable) {
		t.Errorf("got %v, want store-unavailable", err)
	}
}
