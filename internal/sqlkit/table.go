package sqlkit

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/backoff"
	"github.com/idem/idem/store/storekit"
)

const (
	// A larger value goes in a statement of its own, which keeps a batch well under any packet limit.
	maxBatchedValue = 8 << 10
	maxBatch        = 100
	// Timeout is how long a batch or a sweep may take.
	Timeout = 3 * time.Second
)

// Table is a [storekit.Table] in idem_records. Concurrent calls of one kind share a statement.
type Table struct {
	name         string
	dialect      Statements
	db, renewals DB

	inserts *storekit.Batcher[*insertion]
	updates *storekit.Batcher[*update]
	reads   *storekit.Batcher[*reading]
	flood   atomic.Pointer[flood]

	stopSweeper func()
}

// NewTable starts the table's goroutines. renewals must not depend on db's
// connections, so that a busy pool cannot cost running work its lease.
func NewTable(name string, dialect Statements, db, renewals DB) *Table {
	t := &Table{name: name, dialect: dialect, db: db, renewals: renewals}
	options := storekit.BatchOptions{MaxSize: maxBatch, Timeout: Timeout}
	t.inserts, t.updates, t.reads = storekit.NewBatcher(options, t.insertAll), storekit.NewBatcher(options, t.updateAll), storekit.NewBatcher(options, t.readAll)
	t.stopSweeper = storekit.Every(context.Background(), time.Second, t.sweep)
	return t
}

// Close finishes the calls under way. It closes no connection.
func (t *Table) Close() {
	t.stopSweeper()
	t.inserts.Close()
	t.updates.Close()
	t.reads.Close()
}

// Insert implements [storekit.Table].
func (t *Table) Insert(ctx context.Context, claim *idem.Claim) (bool, storekit.Row, error) {
	op := &insertion{Claim: *claim}
	op.Meta = bytes.Clone(op.Meta)
	if len(op.Meta) > maxBatchedValue {
		t.insertAll(ctx, []*insertion{op})
	} else if err := t.inserts.Do(ctx, op); err != nil {
		return false, storekit.Row{}, t.fail(err)
	}
	if op.repeated {
		row, err := t.secure(ctx, op.row)
		return false, row, err
	}
	return op.created, op.row, t.fail(op.err)
}

// secure writes back a row that a repeated claim has found to be its own. MariaDB can show a commit that a crash would
// still lose, so work must not start on a claim that has only been read. If the row has changed, secure returns no row.
func (t *Table) secure(ctx context.Context, row storekit.Row) (storekit.Row, error) {
	next := row
	next.Version++
	if swapped, err := t.Swap(ctx, &row, &next); err != nil || !swapped {
		return storekit.Row{}, storekit.InDoubt(err)
	}
	return next, nil
}

// Update implements [storekit.Table].
func (t *Table) Update(ctx context.Context, finish *idem.Finish) (bool, error) {
	op := &update{Target: Target{finish.ID, finish.Owner, bytes.Clone(finish.Result)}, Change: Change{finish.State, finish.Linger, finish.Keep}}
	if len(op.Result) > maxBatchedValue {
		t.updateAll(ctx, []*update{op})
	} else if err := t.updates.Do(ctx, op); err != nil {
		return false, t.fail(err)
	}
	return op.applied, t.fail(op.err)
}

// Read implements [storekit.Table].
func (t *Table) Read(ctx context.Context, id idem.ID) (storekit.Row, error) {
	op := &reading{id: id}
	if err := t.reads.Do(ctx, op); err != nil {
		return storekit.Row{}, t.fail(err)
	}
	return op.row, t.fail(op.err)
}

// ReadWhole implements [storekit.Table].
func (t *Table) ReadWhole(ctx context.Context, id idem.ID) (storekit.Row, error) {
	rows, err := t.read(ctx, t.db, []idem.ID{id}, wholeResult)
	row := rows[id]
	row.ID = id
	return row, t.fail(err)
}

// Swap implements [storekit.Table].
func (t *Table) Swap(ctx context.Context, old, next *storekit.Row) (bool, error) {
	const unchanged = ` WHERE id = ? AND owner = ? AND version = ?`
	sql, args := `DELETE FROM idem_records`+unchanged, []any{}
	if next != nil {
		sql = `UPDATE idem_records SET state = ?, owner = ?, version = ?, claimed_at = ?, lease_until = ?, expires_at = ?,
			barred_until = ?, bars = ?, meta = ?, result = ?` + unchanged
		args = append(args, int64(next.State), next.Owner[:], next.Version, next.ClaimedAt.UnixMilli(), next.LeaseUntil.UnixMilli(),
			next.ExpiresAt.UnixMilli(), next.TombstonesEnd(), next.Tombstones, append([]byte{}, next.Meta...), next.Result)
	}
	args = append(args, old.ID[:])
	if old.Exists {
		args = append(args, old.Owner[:], old.Version)
	} else {
		sql = `INSERT INTO idem_records (state, owner, version, claimed_at, lease_until, expires_at, barred_until, bars, meta, result, id)
			VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`
	}
	changed, err := t.exec(ctx, t.db, t.dialect.Bind(sql, args...))
	return changed == 1, t.fail(err)
}

// exec runs a statement, and returns how many rows it changed. After a duplicate key that is none, with no error.
func (t *Table) exec(ctx context.Context, db DB, statement Statement) (changed int64, err error) {
	err = t.retrying(ctx, func() (err error) {
		changed, err = db.Exec(ctx, statement)
		return err
	})
	if err != nil && t.dialect.Judge(err).Duplicate {
		return 0, nil
	}
	return changed, err
}

// retrying repeats a statement that lost to another transaction.
func (t *Table) retrying(ctx context.Context, statement func() error) error {
	pauses := backoff.Exponential{First: time.Millisecond, Longest: 50 * time.Millisecond, Jitter: 1}
	for failures := 1; ; failures++ {
		err := statement()
		if err == nil || !t.dialect.Judge(err).Retry {
			return err
		}
		if !backoff.Sleep(ctx.Done(), pauses.Pause(failures)) {
			return err
		}
	}
}

// fail translates an error for [idem.Store]. It marks those that certainly changed nothing.
func (t *Table) fail(err error) error {
	if err == nil {
		return nil
	}
	fault := t.dialect.Judge(err)
	err = fmt.Errorf("%s store: %w", t.name, err)
	switch {
	case fault.TooLarge:
		return fmt.Errorf("%w: %w", idem.ErrTooLarge, err)
	case fault.Why != "":
		return storekit.Unavailable(fault.Why, err)
	}
	return storekit.NotSent(err)
}
