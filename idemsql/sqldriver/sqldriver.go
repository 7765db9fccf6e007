// Package sqldriver connects package idemsql to a database library, so that work gets that library's own
// type of transaction. Pass a [Driver] to idemsql.NewOnDriver. An application needs this package only
// if it uses a library other than database/sql, pgx or GORM.
//
// For a library on top of database/sql, call [NewStandard] with two functions that convert between the library's
// transaction and a [*sql.Tx]. Package idemgorm does that. For any other library, implement [Driver] and [Conn],
// as package idempgx does.
//
// A driver only runs statements: idemsql writes them, in the dialect of the database that it finds. A driver
// must return the errors of the database as they are, or wrapped with %w, because idemsql looks for deadlocks in them.
// It knows any error with a method SQLState() string, those of go-sql-driver/mysql, and those of SQLite's drivers.
package sqldriver

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// Driver is a pool of connections whose transactions the application knows as Tx. It must be safe for concurrent use.
type Driver[Tx any] interface {
	// Querier runs statements on the pool, outside any transaction.
	Querier
	// Connect takes a connection for one transaction, and waits for one until ctx ends.
	// The options say how that transaction will begin.
	Connect(ctx context.Context, options Begin) (Conn[Tx], error)
	// In returns a Querier that runs statements in tx, which may be one that the application has opened. It fails
	// if tx is not a transaction. Two Queriers of the same transaction should be equal by ==: idemsql then
	// recognises a transaction of its own that the application passes to Join.
	In(tx Tx) (Querier, error)
	// Abort rolls back a transaction that the application has opened, so that its commit fails.
	// It reports false if the transaction had already ended.
	Abort(ctx context.Context, tx Tx) (wasOpen bool)
	// WithContext returns the transaction as the work is to get it. A library whose transactions carry
	// a context adds ctx here. Any other returns tx.
	WithContext(ctx context.Context, tx Tx) Tx
}

// Conn is a connection for the time of one transaction. idemsql calls Begin, then perhaps Commit, and
// always Close. Every method must return when its context ends.
type Conn[Tx any] interface {
	// Querier runs statements in the transaction. It is used only after Begin.
	Querier
	// Begin opens the transaction, runs [Begin.First], and returns how many rows that changed. If only that
	// statement fails, the transaction stays open. The transaction must outlive ctx.
	Begin(ctx context.Context) (tx Tx, changed int64, err error)
	// Commit runs last, unless its SQL is empty, and commits. It may send both in one round trip. Its error wraps
	// [ErrUnchanged], [ErrNotSent] or [ErrEnded] where one of those applies. After another error the commit may have taken effect.
	Commit(ctx context.Context, last Statement) error
	// Close rolls back what is not committed, and gives the connection back to the pool. If inUse
	// is true, a goroutine may still be using the transaction, and the connection must be discarded.
	Close(ctx context.Context, inUse bool)
}

// Begin says how a transaction starts.
type Begin struct {
	Isolation sql.IsolationLevel
	// First is the transaction's first statement, unless its SQL is empty. It may be sent in one round trip with BEGIN.
	First Statement
	// Within is how long [Conn.Begin] may take. Past it, the error must wrap [context.DeadlineExceeded].
	Within time.Duration
	// Claims says that First writes the claim of a record. On PostgreSQL a claim waits for no other
	// transaction, and is safe to send again. A driver may ignore this.
	Claims bool
	// NoAutocommit is set only on MySQL. The driver must turn autocommit off until Close, because after
	// a deadlock the server would otherwise commit each further statement of the work by itself.
	NoAutocommit bool
}

// Querier runs statements. A statement with no result may report 0 changed rows.
type Querier interface {
	// Exec returns how many rows were inserted, changed or deleted.
	Exec(ctx context.Context, statement Statement) (changed int64, err error)
	// Query calls each for every row, and stops at its first error. scan takes what [sql.Rows.Scan] takes.
	Query(ctx context.Context, statement Statement, each func(scan func(...any) error) error) error
	// QueryRow reads the first row, and reports whether there is one. No row is not an error: see [Found].
	QueryRow(ctx context.Context, statement Statement, into ...any) (found bool, err error)
}

// Statement is SQL with its values, and with the placeholders that the database takes.
type Statement struct {
	SQL  string
	Args []any
	// MustChange is set only for [Conn.Commit]. It says that the statement has failed if it changes no row.
	MustChange bool
}

// The errors by which [Conn.Commit] says what became of a transaction.
var (
	// ErrUnchanged says that a statement with MustChange changed no row, and COMMIT was not sent.
	ErrUnchanged = errors.New("the record is no longer in the transaction")
	// ErrNotSent says that the commit failed for another reason before COMMIT was sent.
	ErrNotSent = errors.New("the transaction's last statement failed, as it does if the work leaves rows open")
	// ErrEnded says that the work has itself committed or rolled back the transaction.
	ErrEnded = errors.New("the work must not commit or roll back the transaction that it is given")
)

// Checked takes what Exec returned for the statement. It returns that error, or [ErrUnchanged] if MustChange applies.
func (s *Statement) Checked(changed int64, err error) error {
	if err == nil && s.MustChange && changed == 0 {
		return ErrUnchanged
	}
	return err
}

// Found turns the error of scanning one row into the results of [Querier.QueryRow].
func Found(err error) (bool, error) {
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}
