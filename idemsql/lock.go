package idemsql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql/sqldriver"
	"github.com/idem/idem/internal/sqlkit"
)

// Row names a row to lock, and the columns to read from it, which may be none.
type Row struct {
	Key  Values
	Into Into
}

// Lock holds the rows until the transaction ends, and reads them as they are then. It takes them in an
// order that is the same for all callers, so two calls on one table cannot deadlock.
//
// wait is for all of them together: zero means 5 s, and [idem.NoWait] none. Past it the error is the
// refusal [idem.ErrLockBusy], after which the transaction must be rolled back. A missing row is [ErrNotFound].
// SQLite has one lock for the whole database, which a transaction of the DB's has from its start.
func (t Table[Tx]) Lock(ctx context.Context, tx Tx, wait time.Duration, rows ...Row) error {
	until := time.Now().Add(cmp.Or(wait, idem.DefaultPolicy().Wait))
	type target struct {
		rowRef
		into  Into
		order []string
	}
	targets := make([]target, len(rows))
	for i, row := range rows {
		ref, err := t.find(ctx, tx, row.Key)
		if err != nil {
			return t.wrap(err)
		}
		targets[i] = target{rowRef: ref, into: row.Into}
		if len(rows) > 1 {
			targets[i].order = ref.lockOrder()
		}
	}
	slices.SortFunc(targets, func(a, b target) int { return slices.Compare(a.order, b.order) })
	for i := range targets {
		found, err := targets[i].lock(ctx, targets[i].into, time.Until(until))
		if kindOf(err) == sqlkit.LockTimeout {
			return idem.RetryLater(idem.ErrLockBusy, "Another transaction held a row of "+t.name+" for too long.", err)
		} else if err != nil || !found {
			return t.wrap(cmp.Or(err, ErrNotFound))
		}
	}
	return nil
}

func (r *rowRef) lock(ctx context.Context, into Into, wait time.Duration) (found bool, err error) {
	milliseconds := min(wait.Milliseconds(), 1<<31-1)
	switch {
	case r.dialect.family == SQLite:
		if _, err := r.Exec(ctx, r.dialect.open); err != nil {
			return false, err
		}
		return r.read(ctx, into, "")
	case milliseconds <= 0:
		return r.read(ctx, into, " FOR UPDATE NOWAIT")
	case r.dialect.family == PostgreSQL:
		return r.lockOnPostgres(ctx, into, milliseconds)
	}
	// The limit goes with the statement, since one on the session could outlive the transaction.
	limited := "SELECT /*+ MAX_EXECUTION_TIME(%d) */ "
	if r.dialect.mariaDB {
		limited = "SET STATEMENT max_statement_time = %d / 1000 FOR SELECT "
	}
	b := r.build(fmt.Sprintf(limited, milliseconds))
	pointers := b.selection(into)
	return b.text(" FROM ").table().where().text(" FOR UPDATE").scan(ctx, pointers)
}

// lockOnPostgres sets a time limit only if it has to wait, and then puts the transaction's own back.
func (r *rowRef) lockOnPostgres(ctx context.Context, into Into, milliseconds int64) (found bool, err error) {
	if found, err = r.read(ctx, into, " FOR UPDATE SKIP LOCKED"); found || err != nil {
		return found, err
	}
	// Not lock_timeout, which starts again for each transaction that is ahead.
	const limit = `SELECT current_setting('statement_timeout'), set_config('statement_timeout', $1::text, true)`
	var before, unused string
	if _, err = r.QueryRow(ctx, sqldriver.Statement{SQL: limit, Args: []any{strconv.FormatInt(milliseconds, 10)}}, &before, &unused); err != nil {
		return false, err
	}
	if found, err = r.read(ctx, into, " FOR UPDATE"); err != nil {
		if ctx.Err() == nil && kindOf(err) == sqlkit.Cancelled {
			err = fmt.Errorf("%w: %w", errWaitOver, err)
		}
		return false, err
	}
	_, err = r.QueryRow(ctx, sqldriver.Statement{SQL: limit, Args: []any{before}}, &before, &unused)
	return found, err
}
