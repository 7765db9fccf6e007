package pgstore

import (
	"context"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem/internal/sqlkit"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/storekit/lockqueue"
)

var lockSchema = sqlkit.LockSchema{
	`CREATE TABLE IF NOT EXISTS idem_locks (
	version bigint NOT NULL DEFAULT 0,
	bucket  bigint PRIMARY KEY,
	entries bytea
) WITH (fillfactor = 20)`,
	fmt.Sprintf(`INSERT INTO idem_locks (bucket) SELECT generate_series(0, %d) ON CONFLICT DO NOTHING`, lockqueue.Buckets-1),
}

// ChangeLock implements [lock.Backend].
func (s *Store) ChangeLock(ctx context.Context, change lock.Change) (lock.Outcome, error) {
	return s.locks.ChangeLock(ctx, change)
}

// WatchLock implements [lock.Backend]. The first call opens a connection that listens, except behind a pooler.
func (s *Store) WatchLock(id lock.ID, wake func(lock.Owner)) (stop func()) {
	return s.locks.WatchLock(id, wake)
}

// locks is the table idem_locks, with LISTEN and NOTIFY to wake waiters. It is a lockqueue.Table and a lockqueue.Messenger.
type locks struct {
	sqlkit.Locks
	pool *pgxpool.Pool
}

func newLocks(table *sqlkit.Table, pool *pgxpool.Pool) locks {
	create := func(ctx context.Context) error { return schema.CreateLocks(transact(ctx, pool), lockSchema) }
	return locks{table.Locks(postgres, create), pool}
}

func (l locks) Publish(ctx context.Context, messages []byte) {
	_, _ = l.pool.Exec(ctx, `SELECT pg_notify('idem_locks', $1)`, hex.EncodeToString(messages)) // waiters also poll
}

func (l locks) Listen(ctx context.Context, notify func(lock.ID, lock.Owner)) {
	conn, err := l.connect(ctx)
	if err != nil {
		return
	}
	closeConn := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = conn.Close(ctx) // it has sent nothing that matters
	}
	defer closeConn()
	pooled, err := isPooler(ctx, conn)
	if err != nil {
		return
	}
	if pooled { // the pooler would hand the listening connection to other clients, so waiters only poll
		closeConn()
		<-ctx.Done()
		return
	}
	_, err = conn.Exec(ctx, `LISTEN idem_locks`)
	for err == nil {
		var notice *pgconn.Notification
		notice, err = conn.WaitForNotification(ctx)
		if notice != nil {
			messages, _ := hex.DecodeString(notice.Payload) // anything else is not idem's
			lockqueue.NotifyAll(messages, notify)
		}
	}
}

// connect opens a new connection, so that listening does not occupy the one for renewals.
// It does so through a copy of the pool, because the pool's hooks may supply the password.
func (l locks) connect(ctx context.Context) (*pgx.Conn, error) {
	config := l.pool.Config()
	config.MinConns = 0
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	pooled, err := pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return pooled.Hijack(), nil
}

func (statements) ReadBuckets(buckets []int) sqlkit.Statement {
	const read = `SELECT bucket, version, entries, ` + now + ` FROM idem_locks WHERE bucket = `
	if len(buckets) == 1 {
		return sqlkit.Statement{SQL: read + `$1::bigint`, Args: []any{int64(buckets[0])}}
	}
	return sqlkit.Statement{SQL: read + `ANY ($1::bigint[]) ORDER BY bucket`, Args: []any{buckets}}
}

func (statements) SwapBuckets(rows []lockqueue.Row) sqlkit.Statement {
	const update = `UPDATE idem_locks l SET version = l.version + 1, entries = `
	if len(rows) == 1 {
		return sqlkit.Statement{SQL: update + `$3::bytea WHERE bucket = $1::bigint AND version = $2::bigint`, Args: []any{int64(rows[0].Bucket), rows[0].Version, rows[0].Data}}
	}
	buckets, versions, entries := make([]int64, len(rows)), make([]int64, len(rows)), make([][]byte, len(rows))
	for i, row := range rows {
		buckets[i], versions[i], entries[i] = int64(row.Bucket), row.Version, row.Data
	}
	return sqlkit.Statement{Args: []any{buckets, versions, entries}, ByIndex: true, SQL: update + `u.entries
		FROM unnest($1::bigint[], $2::bigint[], $3::bytea[]) AS u (bucket, version, entries)
		WHERE l.bucket = ANY ($1::bigint[]) AND l.bucket = u.bucket AND l.version = u.version`}
}
