//go:build unix

package main

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem/internal/testkit/testserver"
)

// Both recipes use prepared statements, and a pool large enough for commits to share their syncs.
const recipeConnections = 32

func postgresRecipe(url string) side {
	config := must(pgxpool.ParseConfig(url))
	config.MaxConns = recipeConnections
	pool := must(pgxpool.NewWithConfig(context.Background(), config))
	must(pool.Exec(context.Background(), `CREATE TABLE idempotency (key text PRIMARY KEY, response bytea, created_at timestamptz NOT NULL DEFAULT now())`))
	return recipe{
		claim: func(ctx context.Context, key string) (stored []byte) {
			if must(pool.Exec(ctx, `INSERT INTO idempotency (key) VALUES ($1) ON CONFLICT DO NOTHING`, key)).RowsAffected() == 0 {
				check(pool.QueryRow(ctx, `SELECT response FROM idempotency WHERE key = $1`, key).Scan(&stored))
			}
			return stored
		},
		complete: func(ctx context.Context, key string, response []byte) {
			must(pool.Exec(ctx, `UPDATE idempotency SET response = $2 WHERE key = $1`, key, response))
		},
		close: pool.Close,
	}.side()
}

func mysqlRecipe(url string) side {
	address, database, _ := strings.Cut(strings.TrimPrefix(url, "mysql://root@"), "/")
	ctx, pool := context.Background(), must(sql.Open("mysql", testserver.MySQLDSN(address, database)))
	pool.SetMaxOpenConns(recipeConnections)
	pool.SetMaxIdleConns(recipeConnections)
	must(pool.ExecContext(ctx, `CREATE TABLE idempotency (k VARBINARY(255) PRIMARY KEY, response BLOB, created_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP)`))
	insert := must(pool.PrepareContext(ctx, `INSERT INTO idempotency (k) VALUES (?)`))
	find := must(pool.PrepareContext(ctx, `SELECT response FROM idempotency WHERE k = ?`))
	update := must(pool.PrepareContext(ctx, `UPDATE idempotency SET response = ? WHERE k = ?`))
	return recipe{
		claim: func(ctx context.Context, key string) (stored []byte) {
			_, err := insert.ExecContext(ctx, key)
			if errors.Is(err, &mysql.MySQLError{Number: 1062}) {
				err = find.QueryRowContext(ctx, key).Scan(&stored)
			}
			check(err)
			return stored
		},
		complete: func(ctx context.Context, key string, response []byte) { must(update.ExecContext(ctx, response, key)) },
		close:    func() { check(pool.Close()) },
	}.side()
}
