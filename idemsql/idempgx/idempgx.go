// Package idempgx is package idemsql on a pgx pool. It sends the claim with BEGIN
// and the result with COMMIT, so a record costs no round trip of its own.
package idempgx

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/sqldriver"
)

// New is [idemsql.New] for work that takes a [pgx.Tx].
func New(ctx context.Context, pool *pgxpool.Pool, options idemsql.Options) (*idemsql.DB[pgx.Tx], error) {
	if _, known := isolationLevels[options.Isolation]; !known {
		return nil, fmt.Errorf("idempgx: PostgreSQL has no isolation level %v", options.Isolation)
	}
	return idemsql.NewOnDriver(ctx, driver{querier{pool}, pool}, options)
}

var isolationLevels = map[sql.IsolationLevel]pgx.TxIsoLevel{
	sql.LevelDefault: "", sql.LevelReadCommitted: pgx.ReadCommitted, sql.LevelRepeatableRead: pgx.RepeatableRead, sql.LevelSerializable: pgx.Serializable,
}

type querier struct {
	on interface {
		Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
		Query(context.Context, string, ...any) (pgx.Rows, error)
		QueryRow(context.Context, string, ...any) pgx.Row
	}
}

func (q querier) Exec(ctx context.Context, statement sqldriver.Statement) (int64, error) {
	tag, err := q.on.Exec(ctx, statement.SQL, statement.Args...)
	return tag.RowsAffected(), err
}

func (q querier) Query(ctx context.Context, statement sqldriver.Statement, each func(scan func(...any) error) error) error {
	rows, err := q.on.Query(ctx, statement.SQL, statement.Args...)
	if err != nil {
		return err
	}
	for err == nil && rows.Next() {
		err = each(rows.Scan)
	}
	if rows.Close(); err != nil {
		return err
	}
	return rows.Err()
}

func (q querier) QueryRow(ctx context.Context, statement sqldriver.Statement, into ...any) (bool, error) {
	return sqldriver.Found(q.on.QueryRow(ctx, statement.SQL, statement.Args...).Scan(into...))
}

type driver struct {
	querier
	pool *pgxpool.Pool
}

func (driver) In(tx pgx.Tx) (sqldriver.Querier, error) {
	if tx == nil {
		return nil, errors.New("the transaction is nil")
	}
	return querier{tx}, nil
}

func (driver) WithContext(_ context.Context, tx pgx.Tx) pgx.Tx { return tx }

func (d driver) Connect(ctx context.Context) (sqldriver.Conn[pgx.Tx], error) {
	pooled, err := d.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{querier: querier{pooled.Conn()}, pooled: pooled}, nil
}

type conn struct {
	querier
	pooled *pgxpool.Conn
	tx     lent
}

// lent is a transaction that the work can use, but not end.
type lent struct{ pgx.Tx }

func (*lent) Commit(context.Context) error   { return sqldriver.ErrEnded }
func (*lent) Rollback(context.Context) error { return sqldriver.ErrEnded }

// closed takes the place of a transaction that a batch has committed, which pgx does not notice.
var closed = func() pgx.Tx {
	var batch pgx.Batch
	batch.BeginTx(pgx.TxOptions{})
	return pgx.FailedBatchResults(&batch, pgx.ErrTxClosed).Tx()
}()

// queue adds a statement, unless it is empty.
func queue(batch *pgx.Batch, statement sqldriver.Statement, changed *int64) {
	if statement.SQL != "" {
		batch.Queue(statement.SQL, statement.Args...).Exec(func(tag pgconn.CommandTag) error {
			*changed = tag.RowsAffected()
			return nil
		})
	}
}

func (c *conn) Begin(ctx context.Context, options sqldriver.Begin) (_ pgx.Tx, changed int64, err error) {
	var batch pgx.Batch
	batch.BeginTx(pgx.TxOptions{IsoLevel: isolationLevels[options.Isolation]})
	queue(&batch, options.First, &changed)
	results := c.pooled.Conn().SendBatch(ctx, &batch)
	c.tx.Tx, err = results.Tx(), results.Close()
	return &c.tx, changed, err
}

func (c *conn) Commit(ctx context.Context, last sqldriver.Statement) error {
	switch c.pooled.Conn().PgConn().TxStatus() {
	case 'I':
		return sqldriver.ErrEnded
	case 'E':
		return pgx.ErrTxCommitRollback
	}
	if c.pooled.Conn().PgConn().IsBusy() {
		return sqldriver.ErrNotSent
	}
	var batch pgx.Batch
	var changed int64
	queue(&batch, last, &changed)
	batch.Queue("COMMIT")
	err := c.pooled.Conn().SendBatch(ctx, &batch).Close()
	if errors.Is(last.Checked(changed, err), sqldriver.ErrUnchanged) { // the work had begun another, which is committed now
		return sqldriver.ErrEnded
	}
	return err
}

func (c *conn) Close(ctx context.Context, inUse bool) {
	if inUse {
		_ = c.pooled.Hijack().PgConn().Conn().Close() // only the socket is safe to touch
		return
	}
	if c.tx.Tx = closed; c.pooled.Conn().PgConn().TxStatus() != 'I' {
		_, _ = c.pooled.Exec(ctx, "ROLLBACK") // the pool drops a connection that is still in a transaction
	}
	c.pooled.Release()
}
