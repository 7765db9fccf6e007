//go:build unix

package main

import (
	"context"
	"database/sql"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/idem/idem/internal/testkit/testserver"
)

// sizeRows give what a record takes, indexes included, beside the bytes of its key and response body.
func sizeRows() (rows []row) {
	const records = 100_000
	for _, store := range []struct {
		name string
		in   place
		size func(url string) int64
	}{{"sqlite", inSQLite, sqliteSize}, {"redis", inRedis, redisSize}, {"postgres", inPostgres, postgresSize}, {"mysql", inOracleMySQL, mysqlSize}} {
		each := func(url string) float64 {
			opened := openStore(url)
			fill(opened, records)
			check(opened.Close())
			return float64(store.size(url)) / records
		}
		rows = append(rows, row{
			name: "size/" + store.name, unit: "bytes", lowerWins: true,
			idem: sync.OnceValue(func() float64 { return store.in(each) }), peer: bound(float64(uuidSize + len(standardResponse))),
		})
	}
	return rows
}

func sqliteSize(url string) int64 { return must(os.Stat(strings.TrimPrefix(url, "sqlite:"))).Size() }

func redisSize(string) int64 {
	info := must(running.server.Command(context.Background(), "INFO", "memory"))
	return must(strconv.ParseInt(regexp.MustCompile(`used_memory:(\d+)`).FindStringSubmatch(info)[1], 10, 64))
}

func postgresSize(url string) (size int64) {
	ctx := context.Background()
	conn := must(pgx.Connect(ctx, url))
	check(conn.QueryRow(ctx, `SELECT pg_total_relation_size('idem_records')`).Scan(&size))
	check(conn.Close(ctx))
	return size
}

func mysqlSize(string) (size int64) {
	ctx, pool := context.Background(), must(sql.Open("mysql", testserver.MySQLDSN(running.server.Address, "bench")))
	defer pool.Close()
	must(pool.ExecContext(ctx, `ANALYZE TABLE idem_records`))
	check(pool.QueryRowContext(ctx, `SELECT data_length + index_length FROM information_schema.tables WHERE table_name = 'idem_records'`).Scan(&size))
	return size
}
