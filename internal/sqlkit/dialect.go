// Package sqlkit is what the SQL stores and package idemsql share: the dialects of the databases, the meaning
// of their error codes, migration and sweeping. For the stores on a server it also has the whole table of
// records, and that of locks. It links no database driver.
package sqlkit

import (
	"context"
	"strconv"
	"strings"
)

// Statement is SQL with its values, which are int64, []byte or slices of those.
// It runs in a transaction of its own.
type Statement struct {
	SQL  string
	Args []any
	// ByIndex says that it touches several rows, and must find them through an index however small the table looks.
	ByIndex bool
}

// DB runs statements.
type DB interface {
	// Exec returns how many rows were inserted, changed or deleted.
	Exec(ctx context.Context, statement Statement) (int64, error)
	// Query calls each for every row of the result, and stops at the first error.
	Query(ctx context.Context, statement Statement, each func(scan func(...any) error) error) error
}

// QueryFunc is the method Query of a [DB].
type QueryFunc func(ctx context.Context, statement Statement, each func(scan func(...any) error) error) error

// Dialect is the SQL of one kind of database.
type Dialect int

// The dialects.
const (
	SQLite Dialect = iota + 1
	PostgreSQL
	MySQL // and MariaDB
)

// These give the database's time in Unix milliseconds. The time is the same throughout a statement.
// It is not the start of the transaction, which PostgreSQL's now() would give.
const (
	PostgresNow = `floor(date_part('epoch', statement_timestamp()) * 1000)::bigint`
	MySQLNow    = `(TIMESTAMPDIFF(MICROSECOND, TIMESTAMP'1970-01-01 00:00:00', UTC_TIMESTAMP(3)) DIV 1000)`
	sqliteNow   = `CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)`
)

// Now returns the SQL for the database's time in Unix milliseconds.
func (d Dialect) Now() string {
	return [...]string{SQLite: sqliteNow, PostgreSQL: PostgresNow, MySQL: MySQLNow}[d]
}

// readClock asks the database for its time in Unix milliseconds.
func readClock(ctx context.Context, query QueryFunc, nowSQL string) (now int64, err error) {
	err = query(ctx, Statement{SQL: `SELECT ` + nowSQL}, func(scan func(...any) error) error { return scan(&now) })
	return now, err
}

// Bind makes a statement of SQL that has a ? for each value. It is for idem's own SQL, which has no other question marks.
func (d Dialect) Bind(sql string, args ...any) Statement {
	if d == PostgreSQL {
		sql = Numbered(sql, len(args))
	}
	return Statement{SQL: sql, Args: args}
}

// Numbered turns the first count question marks into PostgreSQL's placeholders.
func Numbered(sql string, count int) string {
	var numbered strings.Builder
	for n := range count {
		before, after, _ := strings.Cut(sql, "?")
		numbered.WriteString(before + "$" + strconv.Itoa(n+1))
		sql = after
	}
	return numbered.String() + sql
}

// Repeat returns n copies of item with the separator between them, such as a list of placeholders. n must be positive.
func Repeat(item, separator string, n int) string {
	return strings.Repeat(item+separator, n-1) + item
}

// tableExistsSQL returns a query that counts the tables of this name. Reading a missing table to find out
// would abort a transaction of PostgreSQL's.
func (d Dialect) tableExistsSQL(name string) string {
	return [...]string{
		// Not to_regclass, whose cache can be behind another instance's commit.
		PostgreSQL: `SELECT count(*) FROM pg_class WHERE pg_table_is_visible(oid) AND relname = '`,
		MySQL:      `SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = '`,
		SQLite:     `SELECT count(*) FROM sqlite_master WHERE name = '`,
	}[d] + name + `'`
}
