package sqlkit

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/batch"
	"github.com/idem/idem/internal/remote"
	"github.com/idem/idem/internal/rules"
)

const (
	// A larger value goes in a statement of its own, which keeps a batch well under any packet limit.
	maxBatchedValue = 8 << 10
	maxBatch        = 100
	// Timeout is how long a batch or a sweep may take.
	Timeout = 3 * time.Second
)

// Table is a [remote.Table] in idem_records. Concurrent calls of one kind share a statement.
type Table struct {
	name         string
	dialect      Statements
	db, renewals DB

	inserts *batch.Batcher[*insertion]
	updates *batch.Batcher[*update]
	reads   *batch.Batcher[*reading]
	flood   atomic.Pointer[flood]

	stop    context.CancelFunc
	sweeper sync.WaitGroup
}

// NewTable starts the table's goroutines. renewals must not depend on db's
// connections, so that a busy pool cannot cost running work its lease.
func NewTable(name string, dialect Statements, db, renewals DB) *Table {
	t := &Table{name: name, dialect: dialect, db: db, renewals: renewals}
	options := batch.Options{MaxSize: maxBatch, Timeout: Timeout}
	t.inserts, t.updates, t.reads = batch.New(options, t.insertAll), batch.New(options, t.updateAll), batch.New(options, t.readAll)
	var ctx context.Context
	ctx, t.stop = context.WithCancel(context.Background())
	t.sweeper.Go(func() { rules.Every(ctx, time.Second, t.sweep) })
	return t
}

// Close finishes the calls under way. It closes no connection.
func (t *Table) Close() {
	t.stop()
	t.sweeper.Wait()
	t.inserts.Close()
	t.updates.Close()
	t.reads.Close()
}

// Insert implements [remote.Table].
func (t *Table) Insert(ctx context.Context, claim *idem.Claim) (bool, remote.Row, error) {
	op := &insertion{Claim: *claim}
	op.Meta = bytes.Clone(op.Meta)
	if len(op.Meta) > maxBatchedValue {
		t.insertAll(ctx, []*insertion{op})
	} else if err := t.inserts.Do(ctx, op); err != nil {
		return false, remote.Row{}, t.fail(err)
	}
	if op.repeated {
		row, err := t.secure(ctx, op.row)
		return false, row, err
	}
	return op.created, op.row, t.fail(op.err)
}

// secure writes a row again, and returns none if it has changed. MariaDB can show a commit that a crash would
// still lose, so work must not start on a claim that has only been read.
func (t *Table) secure(ctx context.Context, row remote.Row) (remote.Row, error) {
	next := row
	next.Version++
	if swapped, err := t.Swap(ctx, &row, &next); err != nil || !swapped {
		return remote.Row{}, rules.InDoubt(err)
	}
	return next, nil
}

// Update implements [remote.Table].
func (t *Table) Update(ctx context.Context, finish *idem.Finish) (bool, error) {
	op := &update{Target: Target{finish.ID, finish.Owner, bytes.Clone(finish.Result)}, Change: Change{finish.State, finish.Linger, finish.Keep}}
	if len(op.Result) > maxBatchedValue {
		t.updateAll(ctx, []*update{op})
	} else if err := t.updates.Do(ctx, op); err != nil {
		return false, t.fail(err)
	}
	return op.applied, t.fail(op.err)
}

// Read implements [remote.Table].
func (t *Table) Read(ctx context.Context, id idem.ID) (remote.Row, error) {
	op := &reading{id: id}
	if err := t.reads.Do(ctx, op); err != nil {
		return remote.Row{}, t.fail(err)
	}
	return op.row, t.fail(op.err)
}

// ReadWhole implements [remote.Table].
func (t *Table) ReadWhole(ctx context.Context, id idem.ID) (remote.Row, error) {
	rows, err := t.read(ctx, t.db, []idem.ID{id}, wholeResult)
	row := rows[id]
	row.ID = id
	return row, t.fail(err)
}

// Swap implements [remote.Table].
func (t *Table) Swap(ctx context.Context, old, next *remote.Row) (bool, error) {
	const unchanged = ` WHERE id = ? AND owner = ? AND version = ?`
	sql, args := `DELETE FROM idem_records`+unchanged, []any{}
	if next != nil {
		sql = `UPDATE idem_records SET state = ?, owner = ?, version = ?, claimed_at = ?, lease_until = ?, expires_at = ?,
			barred_until = ?, bars = ?, meta = ?, result = ?` + unchanged
		args = append(args, int64(next.State), next.Owner[:], next.Version, next.ClaimedAt.UnixMilli(), next.LeaseUntil.UnixMilli(),
			next.ExpiresAt.UnixMilli(), next.BarredUntil(), next.Bars, append([]byte{}, next.Meta...), next.Result)
	}
	if args = append(args, old.ID[:]); old.Exists {
		args = append(args, old.Owner[:], old.Version)
	} else {
		sql = `INSERT INTO idem_records (state, owner, version, claimed_at, lease_until, expires_at, barred_until, bars, meta, result, id)
			VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`
	}
	changed, err := t.exec(ctx, t.db, t.dialect.Bind(sql, args...))
	return changed == 1, t.fail(err)
}

// exec reports a duplicate key as no rows.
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
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := statement()
		if err == nil || !t.dialect.Judge(err).Retry {
			return err
		}
		select {
		case <-time.After(rand.N(pause)):
		case <-ctx.Done():
			return err
		}
	}
}

// fail puts an error into the terms of [idem.Store].
func (t *Table) fail(err error) error {
	if err == nil {
		return nil
	}
	fault := t.dialect.Judge(err)
	switch err = fmt.Errorf("%s store: %w", t.name, err); {
	case fault.TooLarge:
		return fmt.Errorf("%w: %w", idem.ErrTooLarge, err)
	case fault.Why != "":
		return rules.Unavailable(fault.Why, err)
	}
	return rules.NotSent(err)
}
