package sqlkit

import (
	"bytes"
	"context"
	"slices"

	"github.com/idem/idem"
)

// SweepStep is how many rows are deleted at a time. It is small, because requests wait behind the deletion.
const SweepStep = 200

// Sweep deletes the expired rows of a table. It reads their ids first and then deletes by id, so that it locks
// no range of an index, and writes only when there is something to delete.
type Sweep struct {
	Query QueryFunc
	// NowSQL is that of the database's [Dialect].
	NowSQL string
	// Expired selects the ids of at most [SweepStep] rows that have expired by now, in Unix milliseconds.
	Expired func(now int64) Statement
	// Delete deletes those of the rows that are still expired. The ids are sorted.
	Delete func(ctx context.Context, ids []idem.ID, now int64) error
}

// Step deletes one batch, and reports whether there may be more. After an error it reports false:
// the next sweep tries again, and requests report an outage.
func (s Sweep) Step(ctx context.Context) (more bool) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	now, err := readClock(ctx, s.Query, s.NowSQL)
	if err != nil {
		return false
	}
	var ids []idem.ID
	err = s.Query(ctx, s.Expired(now), func(scan func(...any) error) error {
		ids = append(ids, idem.ID{})
		return scan(new(fixed(ids[len(ids)-1][:])))
	})
	if err != nil || len(ids) == 0 {
		return false
	}
	slices.SortFunc(ids, func(a, b idem.ID) int { return bytes.Compare(a[:], b[:]) })
	err = s.Delete(ctx, ids, now)
	return err == nil && len(ids) == SweepStep
}

// sweep is one step of the [Sweep] of idem_records. A row stays while it holds a tombstone.
func (t *Table) sweep(ctx context.Context) (more bool) {
	return Sweep{Query: t.db.Query, NowSQL: t.dialect.Now(), Expired: t.selectExpired, Delete: t.deleteExpired}.Step(ctx)
}

func (t *Table) selectExpired(now int64) Statement {
	statement := t.dialect.Bind(`SELECT id FROM idem_records WHERE state IN (0, 1, 2, 3) AND expires_at <= ? AND barred_until <= ?
		ORDER BY state, expires_at LIMIT ?`, now, now, int64(SweepStep))
	statement.ByIndex = true
	return statement
}

func (t *Table) deleteExpired(ctx context.Context, ids []idem.ID, now int64) error {
	oneOf, args := t.dialect.OneOf(ids)
	// Adding zero keeps the planner off the index on expires_at, and so on the primary key.
	statement := t.dialect.Bind(`DELETE FROM idem_records WHERE `+oneOf+` AND expires_at + 0 <= ? AND barred_until <= ?`, append(args, now, now)...)
	statement.ByIndex = true
	_, err := t.exec(ctx, t.db, statement)
	return err
}
