// Package sqlstore holds what the SQL stores share: schema handling for
// all, and for those on a server the whole table, over a small dialect.
package sqlstore

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/idem/idem"
)

// Statement is SQL with its values, which are int64, []byte or slices of those.
// It runs in a transaction of its own.
type Statement struct {
	SQL  string
	Args []any
	// ByIndex says that it touches several rows, and must find them through an index however small the table looks.
	ByIndex bool
}

// These give the server's time in Unix milliseconds. It is the same throughout a statement,
// and is not the start of the transaction, as PostgreSQL's now() is.
const (
	PostgresNow = `floor(date_part('epoch', statement_timestamp()) * 1000)::bigint`
	MySQLNow    = `(TIMESTAMPDIFF(MICROSECOND, TIMESTAMP'1970-01-01 00:00:00', UTC_TIMESTAMP(3)) DIV 1000)`
)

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

// DB runs statements.
type DB interface {
	// Exec returns the rows that were inserted, changed or deleted.
	Exec(ctx context.Context, statement Statement) (int64, error)
	Query(ctx context.Context, statement Statement, each func(scan func(...any) error) error) error
}

// Change is what one update does to each of its rows.
type Change struct {
	// State is Running for a renewal, which needs a live lease.
	State       idem.State
	Lease, Keep time.Duration
}

// Condition returns what the row r must satisfy besides its id and owner, given
// the time. The arithmetic keeps the planner off the index on these columns.
func (c Change) Condition(now string) string {
	if c.State == idem.Running {
		return "r.state + 0 = 1 AND r.lease_until > " + now
	}
	return "r.state % 2 = 1 AND r.expires_at + 0 > " + now // running or unknown
}

// Target is one row of an update.
type Target struct {
	ID     idem.ID
	Owner  idem.Owner
	Result []byte
}

// Fault is what an error from the server means.
type Fault struct {
	// Why names a failure that certainly changed nothing, in words fit for a caller.
	Why string
	// Retry is for deadlocks and the like, Duplicate for a key that exists, and
	// TooLarge for a value that the server will never take.
	Retry, Duplicate, TooLarge bool
	// Refused says that the server rolled the statement back, perhaps because of one row.
	Refused bool
	// NoTable is a refusal because a table does not exist.
	NoTable bool
}

// Dialect is what differs between servers. Lists come sorted by id, so that batches lock in one order.
type Dialect interface {
	// Now is the SQL for the server's time in Unix milliseconds.
	Now() string
	// Bind turns SQL with a ? for each value into a statement.
	Bind(sql string, args ...any) Statement
	// OneOf returns the condition that id is one of ids.
	OneOf(ids []idem.ID) (sql string, args []any)
	// Insert creates the rows that do not exist, or fails as Duplicate and creates none.
	Insert(claims []*idem.Claim) Statement
	// Update also adds one to each row's version.
	Update(change Change, targets []*Target) Statement
	Judge(err error) Fault
}
