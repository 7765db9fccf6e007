package pgstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem/internal/sqlstore"
)

var errNoConnection = errors.New("no connection")

// db runs statements on a pool. It leaves no state in a session, so a pooler may move it between servers' connections.
type db struct{ pool *pgxpool.Pool }

func (d db) Exec(ctx context.Context, statement sqlstore.Statement) (int64, error) {
	tag, err := d.run(ctx, statement, nil)
	return tag.RowsAffected(), err
}

func (d db) Query(ctx context.Context, statement sqlstore.Statement, each func(scan func(...any) error) error) error {
	_, err := d.run(ctx, statement, each)
	return err
}

func (d db) run(ctx context.Context, statement sqlstore.Statement, each func(func(...any) error) error) (tag pgconn.CommandTag, err error) {
	conn, err := d.pool.Acquire(ctx)
	if err != nil {
		return tag, fmt.Errorf("%w: %w", errNoConnection, err)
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
		// All in one round trip. At a stricter level, batches would fail each other. The plan
		// is made once, and one made for an empty table must not go on scanning it as it grows.
		var batch pgx.Batch
		batch.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
		batch.Queue(`SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
			set_config('plan_cache_mode', 'force_generic_plan', true)`)
		batch.Queue(statement.SQL, statement.Args...).Query(read)
		batch.Queue(`COMMIT`)
		if err = conn.SendBatch(ctx, &batch).Close(); code(err) != "" {
			_, _ = conn.Exec(ctx, `ROLLBACK`) // if this fails, the pool drops the connection
		}
	} else {
		rows, _ := conn.Query(ctx, statement.SQL, statement.Args...) // rows has the error
		err = read(rows)
	}
	if code(err) == readOnly { // after a failover, a new connection finds the new primary
		_ = conn.Conn().Close(ctx)
	}
	return tag, err
}
