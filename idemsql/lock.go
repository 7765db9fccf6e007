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

// Lock locks the rows until the transaction ends, and reads each of them once it is locked. It takes the rows in an
// order that is the same for all callers, so two calls on one table cannot deadlock. A missing row gives [ErrNotFound].
//
// wait limits the time for all the rows together: zero means 5 s, and [idem.NoWait] means no waiting. When the
// time is up the error is the refusal [idem.ErrLockBusy], and the transaction must then be rolled back.
//
// SQLite has one lock for the whole database. A transaction that the DB has opened holds it from the start.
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
		}
		if err != nil || !found {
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

// lockOnPostgres first tries without waiting. Only if it has to wait does it set a time limit,
// and afterwards it restores the limit that the transaction had.
func (r *rowRef) lockOnPostgres(ctx context.Context, into Into, milliseconds int64) (found bool, err error) {
	found, err = r.read(ctx, into, " FOR UPDATE SKIP LOCKED")
	if found || err != nil {
		return found, err
	}
	// lock_timeout would not do, because it starts again for each transaction that is ahead in the queue.
	const limit = `SELECT current_setting('statement_timeout'), set_config('statement_timeout', $1::text, true)`
	var before, unused string
	_, err = r.QueryRow(ctx, sqldriver.Statement{SQL: limit, Args: []any{strconv.FormatInt(milliseconds, 10)}}, &before, &unused)
	if err != nil {
		return false, err
	}
	found, err = r.read(ctx, into, " FOR UPDATE")
	if err != nil {
		if ctx.Err() == nil && kindOf(err) == sqlkit.Cancelled {
			err = fmt.Errorf("%w: %w", errWaitOver, err)
		}
		return false, err
	}
	_, err = r.QueryRow(ctx, sqldriver.Statement{SQL: limit, Args: []any{before}}, &before, &unused)
	return found, err
}
