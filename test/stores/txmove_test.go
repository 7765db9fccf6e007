//go:build unix

package stores_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
)

func (a *app[Tx]) move(table idemsql.Table[Tx], key values, to string, set values) (applied bool, err error) {
	machine := testkit.Must(table.Machine("state", orderStates))
	err = a.in(func(ctx context.Context, tx Tx) (err error) {
		applied, err = machine.Move(ctx, tx, key, to, set)
		return err
	})
	return applied, err
}

func (a *app[Tx]) wantMove(table idemsql.Table[Tx], key values, to string, want bool) {
	a.Helper()
	if applied, err := a.move(table, key, to, nil); applied != want || err != nil {
		a.Errorf("moving %v to %s gave %v, %v, want %v", key, to, applied, err, want)
	}
}

func (a *app[Tx]) moveRaisesTheVersion() {
	a.run(`CREATE TABLE orders (id INTEGER PRIMARY KEY, state VARCHAR(20), version BIGINT, revision INTEGER)`,
		`INSERT INTO orders VALUES (1, 'created', 1, 1), (2, 'created', 1, 1), (3, 'created', 1, 1)`)
	orders := a.Table("orders")
	a.wantMove(orders, values{"id": 1}, "paid", true)
	a.wantMove(orders, values{"id": 1}, "paid", false)
	err := a.in(func(ctx context.Context, tx Tx) error {
		return orders.Update(ctx, tx, values{"id": 1}, 1, values{"state": "created"})
	})
	if stale, _ := errors.AsType[*idemsql.VersionError](err); stale == nil || stale.Found != 2 {
		a.Errorf("an update from before the move gave %v", err)
	}
	wantError(a.T, failureOf(a.move(orders, values{"id": 1}, "shipped", values{"version": 1})), "the guard's to set")

	for id, column := range map[int]string{2: "revision", 3: idemsql.NoVersion} {
		orders.VersionColumn = column
		a.wantMove(orders, values{"id": id}, "paid", true)
	}
	if got := a.number("SELECT sum(version * 10 + revision) FROM orders WHERE id > 1"); got != 12+11 {
		a.Errorf("with another version column and with none, the versions add up to %d", got)
	}

	// Here "version" is text or part of the key, until a migration adds a real one to the third table.
	a.run(`CREATE TABLE releases (id INTEGER PRIMARY KEY, state VARCHAR(20), version VARCHAR(9))`, `INSERT INTO releases VALUES (1, 'created', '2')`,
		`CREATE TABLE editions (id INTEGER, state VARCHAR(20), version INTEGER, PRIMARY KEY (id, version))`, `INSERT INTO editions VALUES (1, 'created', 2)`,
		`CREATE TABLE plain (id INTEGER PRIMARY KEY, state VARCHAR(20))`, `INSERT INTO plain VALUES (1, 'created')`)
	a.wantMove(a.Table("releases"), values{"id": 1}, "paid", true)
	a.wantMove(a.Table("editions"), values{"id": 1, "version": 2}, "paid", true)
	a.wantMove(a.Table("plain"), values{"id": 1}, "paid", true)
	a.run(`ALTER TABLE plain ADD version INTEGER DEFAULT 0`)
	testkit.Check(a.in(func(ctx context.Context, tx Tx) error {
		return a.Table("plain").Update(ctx, tx, values{"id": 1}, 0, nil)
	}))
	a.wantMove(a.Table("plain"), values{"id": 1}, "shipped", true)
	for _, table := range []string{"releases", "editions", "plain"} {
		if got := a.number("SELECT version FROM " + table); got != 2 {
			a.Errorf("the version in %s is %d, want 2", table, got)
		}
	}
}

func (a *app[Tx]) wantHistory(table string, key values, want string) {
	a.Helper()
	var entries []idemsql.Entry
	testkit.Check(a.in(func(ctx context.Context, tx Tx) (err error) {
		entries, err = testkit.Must(a.Table(table).Machine("state", orderStates)).History(ctx, tx, key)
		return err
	}))
	var states []string
	for _, entry := range entries {
		states = append(states, entry.State)
	}
	if got := strings.Join(states, " "); got != want {
		a.Errorf("the history of %v is %q, want %q", key, got, want)
	}
}

func (a *app[Tx]) forget(table string, key values) {
	testkit.Check(a.in(func(ctx context.Context, tx Tx) error {
		return testkit.Must(a.Table(table).Machine("state", orderStates)).Forget(ctx, tx, key)
	}))
}

// storeMoveInFormat1 writes a move of a row in orders only under its caller's spelling, as docs/format.md describes it.
func (a *app[Tx]) storeMoveInFormat1(id, state string) {
	subject := sha256.Sum256(fmt.Appendf(nil, "\x06orders\x05state\x02id%c%s", len(id), id))
	blob := "x'%x'"
	if a.database.isPostgres() {
		blob = `'\x%x'`
	}
	a.run(fmt.Sprintf("INSERT INTO idem_history (moved_at, subject, state) VALUES (1, "+blob+", "+blob+")", subject, state))
}

func (a *app[Tx]) keyHasOneHistory() {
	const first, second = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	uuidType, exactText, odd := "CHAR(36)", "VARCHAR(9) COLLATE utf8mb4_bin", "A"+first[1:]
	switch {
	case a.isSQLite():
		uuidType, exactText = "TEXT COLLATE NOCASE", "TEXT"
	case a.database.isPostgres():
		uuidType, exactText, odd = "UUID", "TEXT", "{"+strings.ReplaceAll(first, "-", "")+"}"
	case strings.Contains(a.Name(), "sql/mariadb"):
		uuidType, odd = "UUID", strings.ReplaceAll(first, "-", "")
	}
	a.run(`CREATE TABLE orders (id `+uuidType+` PRIMARY KEY, state VARCHAR(20))`, `INSERT INTO orders VALUES ('`+first+`', 'created'), ('`+second+`', 'paid')`)
	orders := a.Table("orders")

	// Only the history can tell that a cancelled order was paid.
	a.wantMove(orders, values{"id": strings.ToUpper(first)}, "paid", true)
	a.wantMove(orders, values{"id": odd}, "annulé", true)
	a.storeMoveInFormat1(strings.ToUpper(second), "paid")
	a.wantMove(orders, values{"id": second}, "annulé", true)
	for _, id := range []string{first, strings.ToUpper(first), odd, second, strings.ToUpper(second)} {
		a.wantMove(orders, values{"id": id}, "paid", false)
		a.wantHistory("orders", values{"id": id}, "paid annulé")
	}
	a.run(`DELETE FROM orders`)
	a.wantHistory("orders", values{"id": strings.ToUpper(second)}, "paid annulé")
	a.forget("orders", values{"id": strings.ToUpper(second)})
	a.wantHistory("orders", values{"id": second}, "")

	a.run(`CREATE TABLE numbered (id INTEGER PRIMARY KEY, state VARCHAR(20))`, `INSERT INTO numbered VALUES (7, 'created')`)
	a.wantMove(a.Table("numbered"), values{"id": "007"}, "paid", true)
	a.wantHistory("numbered", values{"id": 7}, "paid")
	if !a.database.isPostgres() { // where a column's name has only one spelling
		a.wantHistory("numbered", values{"ID": 7}, "paid")
	}

	// Where letter case counts, these are two rows with a history each.
	a.run(`CREATE TABLE codes (id `+exactText+` PRIMARY KEY, state VARCHAR(20))`, `INSERT INTO codes VALUES ('a', 'created'), ('A', 'created')`)
	a.wantMove(a.Table("codes"), values{"id": "a"}, "paid", true)
	a.wantHistory("codes", values{"id": "A"}, "")
	a.forget("codes", values{"id": "A"})
	a.wantHistory("codes", values{"id": "a"}, "paid")
}
