package sqlitestore

import (
	"context"
	"slices"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/idem/idem/internal/sqlkit"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/storekit/lockqueue"
)

// A missing row is a bucket of version 0. Rows are never deleted.
var lockSchema = sqlkit.LockSchema{`CREATE TABLE IF NOT EXISTS idem_locks (bucket INTEGER PRIMARY KEY, version INTEGER NOT NULL, entries BLOB NOT NULL) STRICT`}

// ChangeLock implements [lock.Backend].
func (s *Store) ChangeLock(ctx context.Context, change lock.Change) (lock.Outcome, error) {
	return s.locks.ChangeLock(ctx, change)
}

// WatchLock implements [lock.Backend]. SQLite has no messages, so the waiters of other processes poll.
func (s *Store) WatchLock(id lock.ID, wake func(lock.Owner)) (stop func()) {
	return s.locks.WatchLock(id, wake)
}

// lockTable is the table idem_locks, which it creates on first use. It is a lockqueue.Table.
type lockTable struct {
	*Store
	exists bool // needs no mutex, because batches of lock changes run one at a time
}

func (t *lockTable) ReadBuckets(ctx context.Context, buckets []int) ([]lockqueue.Row, time.Time, error) {
	if !t.exists {
		if _, err := call(ctx, t.Store, t.writes.DoFirst, func(c *conn, _ int64) (bool, error) { return true, c.db.Exec(lockSchema[0]) }); err != nil {
			return nil, time.Time{}, err
		}
		t.exists = true
	}
	now := time.Now()
	rows, err := call(ctx, t.Store, t.reads.DoFirst, func(c *conn, _ int64) (rows []lockqueue.Row, err error) {
		rows = make([]lockqueue.Row, len(buckets))
		for i := 0; err == nil && i < len(rows); i++ {
			rows[i].Bucket = buckets[i]
			err = c.prepare(`SELECT version, entries FROM idem_locks WHERE bucket = ?`).ints(int64(buckets[i])).each(func(row *sqlite3.Stmt) {
				rows[i].Version, rows[i].Data = row.ColumnInt64(0), row.ColumnBlob(1, nil)
			})
		}
		return rows, err
	})
	return rows, now, err
}

func (t *lockTable) SwapBuckets(ctx context.Context, rows []lockqueue.Row) (bool, error) {
	const swap = `INSERT INTO idem_locks VALUES (?1, ?2 + 1, ?3) ON CONFLICT DO UPDATE SET version = ?2 + 1, entries = ?3 WHERE version = ?2`
	rows = slices.Clone(rows)
	return call(ctx, t.Store, t.writes.DoFirst, func(c *conn, _ int64) (all bool, err error) {
		all = true
		for i := 0; err == nil && i < len(rows); i++ {
			err = c.prepare(swap).ints(int64(rows[i].Bucket), rows[i].Version).blobs(rows[i].Data).exec()
			all = all && c.db.Changes() == 1
		}
		return all, err
	})
}
