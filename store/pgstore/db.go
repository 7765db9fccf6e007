package pgstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem/internal/sqlkit"
)

// db is the [sqlkit.DB] of a pool. It leaves no state in a session, so a pooler such as PgBouncer
// may send each statement over another connection.
type db struct{ pool *pgxpool.Pool }

func (d db) Exec(ctx context.Context, statement sqlkit.Statement) (int64, error) {
	tag, err := d.run(ctx, statement, nil)
	return tag.RowsAffected(), err
}

func (d db) Query(ctx context.Context, statement sqlkit.Statement, each func(scan func(...any) error) error) error {
	_, err := d.run(ctx, statement, each)
	return err
}

func (d db) run(ctx context.Context, statement sqlkit.Statement, each func(func(...any) error) error) (tag pgconn.CommandTag, err error) {
	conn, err := d.pool.Acquire(ctx)
	if err != nil {
		return tag, fmt.Errorf("%w: %w", sqlkit.ErrNoConnection, err)
	}
	defer conn.Release()
	read := func(rows pgx.Rows) (err error) {
		defer rows.Close()
		for err == nil && rows.Next() {
			err = each(rows.Scan)
		}
		rows.Close()
		tag = rows.CommandTag()
		return errors.Join(rows.Err(), err)
	}
	if statement.ByIndex {
		// These four statements take one round trip. At a stricter level than read committed, concurrent batches
		// would fail each other. Scans are turned off because the plan is made once: one that was made for
		// an empty table would go on scanning that table as it grows.
		var batch pgx.Batch
		batch.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
		batch.Queue(`SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
			set_config('plan_cache_mode', 'force_generic_plan', true)`)
		batch.Queue(statement.SQL, statement.Args...).Query(read)
		batch.Queue(`COMMIT`)
		err = conn.SendBatch(ctx, &batch).Close()
		if code(err) != "" {
			_, _ = conn.Exec(ctx, `ROLLBACK`) // if this fails, the pool drops the connection
		}
	} else {
		rows, _ := conn.Query(ctx, statement.SQL, statement.Args...) // rows has the error
		err = read(rows)
	}
	if kindOf(err) == sqlkit.ReadOnly { // after a failover, a new connection finds the new primary
		_ = conn.Conn().Close(ctx)
	}
	return tag, err
}

// session runs the SQL of a migration on a pool or in a transaction.
func session(ctx context.Context, on interface {
	QueryRow(context.Context, string, ...any) pgx.Row
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
}) sqlkit.Session {
	return sqlkit.Session{
		Exec: func(sql string) error {
			_, err := on.Exec(ctx, sql)
			return err
		},
		Number: func(sql string) (n int, err error) {
			err = on.QueryRow(ctx, sql).Scan(&n)
			return n, err
		},
	}
}

func transact(ctx context.Context, pool *pgxpool.Pool) sqlkit.Transact {
	return func(body func(sqlkit.Session) error) error {
		return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error { return body(session(ctx, tx)) })
	}
}
