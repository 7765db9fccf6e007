package sqlkit

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem/store/storekit"
	"github.com/idem/idem/store/storekit/lockqueue"
)

// LockSchema creates idem_locks with its rows. It is run when the first lock is
// taken, and is no step of the [Schema], so a user who takes none needs no right to it.
type LockSchema []string

// Script returns the statements, for a SQL client.
func (s LockSchema) Script() string { return "\n" + script(s) }

// LockStatements writes the statements on idem_locks that differ between servers.
type LockStatements interface {
	// ReadBuckets selects the bucket, the version, the entries and the time.
	ReadBuckets(buckets []int) Statement
	SwapBuckets(rows []lockqueue.Row) Statement
}

// Locks is a [lockqueue.Table] in idem_locks. It uses the connection for renewals, so a busy pool cannot cost a holder its lock.
type Locks struct {
	table   *Table
	dialect LockStatements
	create  func(context.Context) error
}

// Locks takes the function that runs the [LockSchema].
func (t *Table) Locks(dialect LockStatements, create func(context.Context) error) Locks {
	return Locks{t, dialect, create}
}

var errNoRows = errors.New("rows of idem_locks are missing")

// ReadBuckets implements [lockqueue.Table].
func (l Locks) ReadBuckets(ctx context.Context, buckets []int) (rows []lockqueue.Row, now time.Time, err error) {
	rows, now, err = l.read(ctx, buckets)
	if errors.Is(err, errNoRows) || err != nil && l.table.dialect.Judge(err).NoTable {
		err = l.create(ctx)
		if err == nil {
			rows, now, err = l.read(ctx, buckets)
		} else if l.table.dialect.Judge(err).Refused {
			return nil, now, storekit.Unavailable("it has no table of locks", NoDDL(err))
		}
	}
	return rows, now, l.table.fail(err)
}

func (l Locks) read(ctx context.Context, buckets []int) (rows []lockqueue.Row, _ time.Time, err error) {
	var now int64
	err = l.table.retrying(ctx, func() error {
		rows = make([]lockqueue.Row, 0, len(buckets))
		return l.table.renewals.Query(ctx, l.dialect.ReadBuckets(buckets), func(scan func(...any) error) error {
			rows = append(rows, lockqueue.Row{})
			row := &rows[len(rows)-1]
			return scan(&row.Bucket, &row.Version, &row.Data, &now)
		})
	})
	if err == nil && len(rows) < len(buckets) {
		err = errNoRows
	}
	return rows, time.UnixMilli(now), err
}

// SwapBuckets implements [lockqueue.Table].
func (l Locks) SwapBuckets(ctx context.Context, rows []lockqueue.Row) (bool, error) {
	changed, err := l.table.exec(ctx, l.table.renewals, l.dialect.SwapBuckets(rows))
	return changed == int64(len(rows)), l.table.fail(err)
}
