//go:build unix

package main

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/sqlkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

// guardRows time a transaction with one guard in it, beside the same SQL written by hand. One caller mixes the two.
func guardRows() (rows []row) {
	for _, database := range []struct {
		family idemsql.Family
		in     place
	}{{idemsql.SQLite, inSQLite}, {idemsql.PostgreSQL, inPostgres}, {idemsql.MySQL, inOracleMySQL}} {
		for _, name := range []string{"insert", "get", "version", "lock", "move"} {
			var byHand float64
			rows = append(rows, row{name: "guard/" + string(database.family) + "/" + name, unit: "ops/s", target: 0.9,
				idem: func() float64 {
					return database.in(func(url string) (guarded float64) {
						guarded, byHand = timeGuard(database.family, url, name)
						return guarded
					})
				},
				peer: func() float64 { return byHand },
			})
		}
	}
	return rows
}

func openPool(family idemsql.Family, url string) *sql.DB {
	switch family {
	case idemsql.SQLite:
		return must(sql.Open("sqlite3", "file:"+strings.TrimPrefix(url, "sqlite:")+"?_pragma=journal_mode(wal)&_pragma=synchronous(full)"))
	case idemsql.PostgreSQL:
		return must(sql.Open("pgx", url))
	}
	address, database, _ := strings.Cut(strings.TrimPrefix(url, "mysql://root@"), "/")
	return must(sql.Open("mysql", testserver.MySQLDSN(address, database)))
}

type guardStep = func(ctx context.Context, tx *sql.Tx, id int)

func timeGuard(family idemsql.Family, url, name string) (guarded, byHand float64) {
	count := 1000
	if family == idemsql.SQLite { // where a thousand take a few hundredths of a second
		count = 8000
	}
	ctx, pool := context.Background(), openPool(family, url)
	defer pool.Close()
	db := must(idemsql.New(ctx, pool, idemsql.Options{}))
	defer func() { check(db.Shutdown(ctx)) }()
	must(pool.ExecContext(ctx, `CREATE TABLE items (id BIGINT PRIMARY KEY, stock BIGINT NOT NULL, version BIGINT NOT NULL, state VARCHAR(20) NOT NULL)`))
	if name != "insert" {
		fill := make([]string, 2*count)
		for id := range fill {
			fill[id] = fmt.Sprintf("(%d, 5, 1, 'new')", id)
		}
		must(pool.ExecContext(ctx, `INSERT INTO items VALUES `+strings.Join(fill, ",")))
	}
	steps := [2]guardStep{withGuard(db, name), writtenByHand(family, name)}
	var spent [2]time.Duration
	// In a random order, or the server's periodic work could keep falling to one side.
	for _, id := range rand.Perm(2 * count) {
		start := time.Now()
		tx := must(pool.BeginTx(ctx, nil))
		steps[id%2](ctx, tx, id)
		check(tx.Commit())
		spent[id%2] += time.Since(start)
	}
	return float64(count) / spent[0].Seconds(), float64(count) / spent[1].Seconds()
}

func expect(ok bool) {
	if !ok {
		panic("a guard gave the wrong answer")
	}
}

func withGuard(db *idemsql.DB[*sql.Tx], name string) guardStep {
	items := db.Table("items")
	machine := must(items.Machine("state", idemsql.States{Initial: "new", Transitions: []idemsql.Transition{{From: "new", To: "sold"}}}))
	return func(ctx context.Context, tx *sql.Tx, id int) {
		var stock int
		switch key := (idemsql.Values{"id": id}); name {
		case "insert", "get":
			created := must(items.InsertOrGet(ctx, tx, key, idemsql.Values{"stock": 5, "version": 1, "state": "new"}, idemsql.Into{"stock": &stock}))
			expect(created == (name == "insert") && stock == 5)
		case "version":
			check(items.Update(ctx, tx, key, 1, idemsql.Values{"stock": 4}))
		case "lock":
			check(items.Lock(ctx, tx, 0, idemsql.Row{Key: key, Into: idemsql.Into{"stock": &stock}}))
			expect(stock == 5)
		case "move":
			expect(must(machine.Move(ctx, tx, key, "sold", nil)))
		}
	}
}

func writtenByHand(family idemsql.Family, name string) guardStep {
	fit := func(query string) string {
		if family == idemsql.PostgreSQL {
			return sqlkit.Numbered(query, strings.Count(query, "?"))
		}
		return query
	}
	insert, read := fit(`INSERT INTO items (id, stock, version, state) VALUES (?, ?, ?, ?)`), fit(`SELECT stock FROM items WHERE id = ?`)
	update := fit(`UPDATE items SET stock = ?, version = version + 1 WHERE id = ? AND version = ?`)
	move, note := fit(`UPDATE items SET state = ? WHERE id = ? AND state IN (?)`), fit(`INSERT INTO idem_history (moved_at, subject, state) VALUES (?, ?, ?)`)
	lock := read + map[bool]string{true: " FOR UPDATE"}[family != idemsql.SQLite]
	return func(ctx context.Context, tx *sql.Tx, id int) {
		var stock int
		switch {
		case name == "version":
			expect(must(must(tx.ExecContext(ctx, update, 4, id, 1)).RowsAffected()) == 1)
			return
		case name == "move":
			expect(must(must(tx.ExecContext(ctx, move, "sold", id, "new")).RowsAffected()) == 1)
			must(tx.ExecContext(ctx, note, time.Now().UnixMilli(), fmt.Appendf(nil, "items/%d", id), []byte("sold")))
			return
		case name == "lock":
			if family == idemsql.SQLite { // which has no FOR UPDATE
				must(tx.ExecContext(ctx, `DELETE FROM items WHERE false`))
			}
			check(tx.QueryRowContext(ctx, lock, id).Scan(&stock))
		case family == idemsql.MySQL:
			_, err := tx.ExecContext(ctx, insert, id, 5, 1, "new")
			check(tx.QueryRowContext(ctx, read+map[bool]string{true: " LOCK IN SHARE MODE"}[err != nil], id).Scan(&stock))
		case tx.QueryRowContext(ctx, insert+` ON CONFLICT DO NOTHING RETURNING stock`, id, 5, 1, "new").Scan(&stock) != nil:
			check(tx.QueryRowContext(ctx, read, id).Scan(&stock))
		}
		expect(stock == 5)
	}
}
