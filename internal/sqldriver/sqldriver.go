// Package sqldriver is the little that package idemsql needs of database/sql or pgx.
package sqldriver

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// Statement is SQL with its values.
type Statement struct {
	SQL  string
	Args []any
	// MustChange says that the statement fails with ErrUnchanged if it changes no row.
	MustChange bool
}

var (
	// ErrUnchanged is the error of a statement that had to change a row.
	ErrUnchanged = errors.New("the record is no longer in the transaction")
	// ErrNotSent says that a commit failed before COMMIT was sent.
	ErrNotSent = errors.New("the transaction's last statement failed, as it does if the work leaves rows open")
	// ErrEnded says that the work has ended a transaction that was not its own.
	ErrEnded = errors.New("the work must not commit or roll back the transaction that it is given")
)

// Checked applies MustChange to a statement's outcome.
func (s *Statement) Checked(changed int64, err error) error {
	if err == nil && s.MustChange && changed == 0 {
		return ErrUnchanged
	}
	return err
}

// Found turns the error of reading one row into that of [Querier].
func Found(err error) (bool, error) {
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

// Querier runs statements.
type Querier interface {
	Exec(ctx context.Context, statement Statement) (changed int64, err error)
	Query(ctx context.Context, statement Statement, each func(scan func(...any) error) error) error
	// QueryRow reads the first row, and reports whether there is one.
	QueryRow(ctx context.Context, statement Statement, into ...any) (found bool, err error)
}

// Driver is a pool whose transactions the user knows as Tx.
type Driver[Tx any] interface {
	Querier
	// In runs statements in the user's transaction.
	In(tx Tx) (Querier, error)
	// Abort rolls back a transaction of the user's, so that its commit fails. It reports false if that had already ended.
	Abort(ctx context.Context, tx Tx) (wasOpen bool)
	// WithContext is for a kind of transaction that carries its context.
	WithContext(ctx context.Context, tx Tx) Tx
	// Connect is told how the transaction will begin, so that it can begin it on the way.
	Connect(ctx context.Context, options Begin) (Conn[Tx], error)
}

// Conn is a connection for one transaction. Begin and Commit each send a statement along, unless its
// SQL is empty, in one round trip where the driver can. Every method returns when its context ends.
type Conn[Tx any] interface {
	// Querier can be used after Begin.
	Querier
	// Begin's context does not govern the transaction.
	Begin(ctx context.Context) (tx Tx, changed int64, err error)
	Commit(ctx context.Context, last Statement) error
	// Close rolls back what is not committed, and gives the connection up. If
	// someone may still be using it, it is never used again.
	Close(ctx context.Context, inUse bool)
}

// Begin says how a transaction starts.
type Begin struct {
	Isolation sql.IsolationLevel
	First     Statement
	// Within limits Conn.Begin.
	Within time.Duration
	// Claims says that First is a claim.
	Claims bool
	// NoAutocommit keeps MySQL from committing the statements that follow a deadlock.
	NoAutocommit bool
}
