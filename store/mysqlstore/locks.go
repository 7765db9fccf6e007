package mysqlstore

import (
	"context"
	"fmt"

	"github.com/idem/idem/internal/sqlkit"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/storekit/lockqueue"
)

var lockSchema = sqlkit.LockSchema{
	`CREATE TABLE IF NOT EXISTS idem_locks (
	bucket  INT    NOT NULL PRIMARY KEY,
	version BIGINT NOT NULL DEFAULT 0,
	entries LONGBLOB
) ENGINE = InnoDB`,
	// The bucket numbers come from joining two counts to 32, because servers limit a recursion to 1000 rows.
	fmt.Sprintf(`INSERT INTO idem_locks (bucket) SELECT * FROM (
	WITH RECURSIVE c (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM c WHERE n < 31)
	SELECT 32 * a.n + b.n AS number FROM c a, c b) AS numbers WHERE number < %d ORDER BY number
ON DUPLICATE KEY UPDATE version = version`, lockqueue.Buckets),
}

// ChangeLock implements [lock.Backend].
func (s *Store) ChangeLock(ctx context.Context, change lock.Change) (lock.Outcome, error) {
	return s.locks.ChangeLock(ctx, change)
}

// WatchLock implements [lock.Backend]. MySQL has no messages, so the waiters of other processes poll.
func (s *Store) WatchLock(id lock.ID, wake func(lock.Owner)) (stop func()) {
	return s.locks.WatchLock(id, wake)
}

func (statements) ReadBuckets(buckets []int) sqlkit.Statement {
	args := make([]any, len(buckets))
	for i, bucket := range buckets {
		args[i] = int64(bucket)
	}
	return sqlkit.Statement{Args: args, SQL: `SELECT bucket, version, entries, ` + now + ` FROM idem_locks WHERE bucket IN (` + sqlkit.Repeat("?", ",", len(buckets)) + `) ORDER BY bucket`}
}

func (statements) SwapBuckets(rows []lockqueue.Row) sqlkit.Statement {
	args := make([]any, 0, 4*len(rows))
	for _, row := range rows {
		args = append(args, int64(row.Bucket), row.Data)
	}
	for _, row := range rows {
		args = append(args, int64(row.Bucket), row.Version)
	}
	return sqlkit.Statement{Args: args, SQL: `UPDATE idem_locks FORCE INDEX (PRIMARY) SET entries = CASE bucket ` + sqlkit.Repeat(`WHEN ? THEN ?`, " ", len(rows)) +
		` END, version = version + 1 WHERE ` + sqlkit.Repeat(`bucket=? AND version=?`, " OR ", len(rows))}
}
