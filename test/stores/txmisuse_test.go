//go:build unix

package stores_test

import (
	"context"
	"errors"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
)

func (a *app[Tx]) strayCallCommitsNothing() {
	single := a.start(a.address(), 1, idem.Policy{})
	inside, resume, stray := make(chan struct{}), make(chan struct{}), make(chan error)
	a.want(failureOf(idemsql.Do(a.Context(), single.DB, keyed("first"), func(ctx context.Context, _ Tx) (int, error) {
		go func() {
			stray <- single.Transact(context.WithoutCancel(ctx), func(ctx context.Context, tx Tx) error {
				err := a.add(ctx, tx, 2)
				close(inside)
				<-resume
				return errors.Join(err, a.add(ctx, tx, 2), errSoldOut)
			})
		}()
		<-inside
		return 0, nil
	})), idem.ErrRolledBack)
	// It ends while the pool's next user has a savepoint of the same name.
	testkit.Must(idemsql.Do(a.Context(), single.DB, keyed("next"), func(ctx context.Context, _ Tx) (int, error) {
		err := single.Transact(ctx, func(ctx context.Context, tx Tx) error { return a.add(ctx, tx, 1) })
		close(resume)
		a.want(<-stray, errSoldOut)
		return 0, err
	}))
	a.wantCounters(1, 0)
}

// On these two, a statement can end the transaction without the work's knowing.
func (a *app[Tx]) lostTransactionIsNotRepeated() {
	work := func(ending string) func(context.Context, Tx) (int, error) {
		return func(ctx context.Context, tx Tx) (int, error) {
			err := a.add(ctx, tx, 1)
			_ = a.exec(ctx, tx, ending)
			return 0, errors.Join(err, a.add(ctx, tx, 2))
		}
	}
	switch {
	case a.isSQLite():
		for range 2 {
			a.want(failureOf(idemsql.Do(a.Context(), a.DB, keyed("k"), work("INSERT OR ROLLBACK INTO counters VALUES (1, 0, 0)"))), idem.ErrOutcomeUnknown)
		}
		a.wantCounters(0, 1)
	case a.isMySQL():
		wantError(a.T, a.Transact(a.Context(), func(ctx context.Context, tx Tx) error {
			return failureOf(work("DROP TABLE IF EXISTS scratch")(ctx, tx))
		}), "had ended the transaction")
		a.wantCounters(1, 0)
	default:
		a.want(failureOf(idemsql.Do(a.Context(), a.DB, keyed("k"), func(ctx context.Context, tx Tx) (int, error) {
			_, _ = work("no SQL")(ctx, tx)
			return 0, nil
		})), idem.ErrRolledBack)
		a.wantCounters(0, 0)
	}
}

func (a *app[Tx]) stepsAndTransactionsDoNotCross() {
	engine := testkit.NewInstance(a, testkit.MemoryStore(a), idem.Options{}).Engine
	stepped := func(ctx context.Context) (string, error) { return idemsql.Step(ctx, a.DB, "count", a.count) }
	wantError(a.T, a.Transact(a.Context(), func(ctx context.Context, _ Tx) error {
		return failureOf(idem.Do(ctx, engine, keyed("inside"), stepped))
	}), "begin that work outside")
	wantError(a.T, failureOf(idemsql.Do(a.Context(), a.DB, keyed("k"), func(ctx context.Context, _ Tx) (string, error) { return idem.Step(ctx, "outside", stepped) })), "inside a transaction")
	testkit.Must(idem.Do(a.Context(), engine, keyed("stopping"), func(ctx context.Context) (string, error) {
		testkit.Check(a.Shutdown(ctx))
		return stepped(ctx)
	}))
	a.wantCounters(1, 0)
}

func (a *app[Tx]) textIsNoDeadlock() {
	echo, runs := errors.New("Error 1213 (40001): database is locked (SQLSTATE 40001)"), 0
	a.want(a.Transact(a.Context(), func(context.Context, Tx) error { runs++; return echo }), echo)
	if runs != 1 {
		a.Errorf("the work ran %d times", runs)
	}
}
