// Package idempgx connects package idemsql to a pgx pool, so that work gets a [pgx.Tx]. It sends a record's claim
// together with BEGIN, and its result together with COMMIT, so the record costs no round trip of its own.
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
	"github.com/idem/idem/idemsql/sqldriver"
)

// New is [idemsql.New] for work that takes a [pgx.Tx].
func New(ctx context.Context, pool *pgxpool.Pool, options idemsql.Options) (*idemsql.DB[pgx.Tx], error) {
	if _, known := isolationLevels[options.Isolation]; !known {
		return nil, fmt.Errorf("idempgx: PostgreSQL has no isolation level %v", options.Isolation)
	}
	return idemsql.NewOnDriver(ctx, driver{querier{pool}, newRelay(pool)}, options)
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
	rows.Close()
	if err != nil {
		return err
	}
	return rows.Err()
}

func (q querier) QueryRow(ctx context.Context, statement sqldriver.Statement, into ...any) (bool, error) {
	return sqldriver.Found(q.on.QueryRow(ctx, statement.SQL, statement.Args...).Scan(into...))
}

type driver struct {
	querier
	*relay
}

func (driver) In(tx pgx.Tx) (sqldriver.Querier, error) {
	if tx == nil {
		return nil, errors.New("the transaction is nil")
	}
	return querier{tx}, nil
}

func (driver) Abort(ctx context.Context, tx pgx.Tx) (wasOpen bool) {
	if own, ok := tx.(*lent); ok {
		tx = own.Tx
	}
	err := tx.Rollback(ctx)
	return !errors.Is(err, pgx.ErrTxClosed)
}

func (driver) WithContext(_ context.Context, tx pgx.Tx) pgx.Tx { return tx }
