package sqldriver

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
)

// Runner is what a pool and a transaction of database/sql have in common.
type Runner interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// Transaction is a [*sql.Tx], or a library's wrapper of one.
type Transaction interface {
	Runner
	Rollback() error
}

type runner struct{ Runner }

func (r runner) Exec(ctx context.Context, statement Statement) (int64, error) {
	result, err := r.ExecContext(ctx, statement.SQL, statement.Args...)
	if err != nil {
		return 0, err
	}
	changed, _ := result.RowsAffected() // some drivers have no count for a statement such as SAVEPOINT
	return changed, nil
}

func (r runner) Query(ctx context.Context, statement Statement, each func(scan func(...any) error) error) error {
	rows, err := r.QueryContext(ctx, statement.SQL, statement.Args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for err == nil && rows.Next() {
		err = each(rows.Scan)
	}
	return errors.Join(err, rows.Err())
}

func (r runner) QueryRow(ctx context.Context, statement Statement, into ...any) (bool, error) {
	return Found(r.QueryRowContext(ctx, statement.SQL, statement.Args...).Scan(into...))
}

// Standard is a [Driver] for database/sql, or for a library on top of it. If that library's transactions
// carry a context, embed a Standard and replace its WithContext.
type Standard[Tx any] struct {
	runner
	pool   *sql.DB
	wrap   func(*sql.Tx) Tx
	unwrap func(Tx) (Transaction, error)
}

// NewStandard returns a driver on the pool. wrap makes the library's transaction of one that idemsql has opened.
// unwrap does the reverse, also for a transaction that the application has opened, and fails for a value that is not one.
func NewStandard[Tx any](pool *sql.DB, wrap func(*sql.Tx) Tx, unwrap func(Tx) (Transaction, error)) *Standard[Tx] {
	return &Standard[Tx]{runner{pool}, pool, wrap, unwrap}
}

// In implements [Driver].
func (s *Standard[Tx]) In(tx Tx) (Querier, error) {
	inner, err := s.unwrap(tx)
	return runner{inner}, err
}

// Abort implements [Driver].
func (s *Standard[Tx]) Abort(ctx context.Context, tx Tx) (wasOpen bool) {
	inner, err := s.unwrap(tx)
	if err != nil {
		return false
	}
	err = within(ctx, inner.Rollback)
	return !errors.Is(err, sql.ErrTxDone)
}

// WithContext implements [Driver].
func (*Standard[Tx]) WithContext(_ context.Context, tx Tx) Tx { return tx }

// Connect implements [Driver].
func (s *Standard[Tx]) Connect(ctx context.Context, options Begin) (Conn[Tx], error) {
	conn, err := s.pool.Conn(ctx)
	if err != nil {
		return nil, err
	}
	return &standardConn[Tx]{conn: conn, wrap: s.wrap, options: options}, nil
}

type standardConn[Tx any] struct {
	runner
	conn    *sql.Conn
	wrap    func(*sql.Tx) Tx
	options Begin

	tx        *sql.Tx
	abort     context.CancelFunc
	committed bool
	discard   bool // the connection's state is not known, so it must not go back to the pool
}

func (c *standardConn[Tx]) Begin(ctx context.Context) (tx Tx, changed int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.options.Within)
	defer cancel()
	if c.options.NoAutocommit {
		if _, err := c.conn.ExecContext(ctx, "SET autocommit = 0"); err != nil {
			return tx, 0, err
		}
	}
	// database/sql rolls back when the context of BeginTx ends. So ctx may end that context only until BeginTx returns.
	var life context.Context
	life, c.abort = context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, c.abort)
	c.tx, err = c.conn.BeginTx(life, &sql.TxOptions{Isolation: c.options.Isolation})
	c.discard = !stop()
	if c.discard {
		err = ctx.Err()
	}
	if err != nil {
		return tx, 0, err
	}
	c.Runner = c.tx
	if c.options.First.SQL != "" {
		changed, err = c.Exec(ctx, c.options.First)
	}
	return c.wrap(c.tx), changed, err
}

func (c *standardConn[Tx]) Commit(ctx context.Context, last Statement) (err error) {
	if last.SQL != "" {
		changed, failure := c.Exec(ctx, last)
		err = last.Checked(changed, failure)
		if failure != nil {
			err = fmt.Errorf("%w: %w", ErrNotSent, failure)
		}
	}
	if err == nil {
		err = within(ctx, c.tx.Commit)
		c.committed, c.discard = err == nil, err != nil
	}
	if errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil {
		return ErrEnded
	}
	return err
}

func (c *standardConn[Tx]) Close(ctx context.Context, inUse bool) {
	c.discard = c.discard || inUse
	if c.abort != nil {
		defer c.abort()
	}
	if c.committed && !c.options.NoAutocommit {
		_ = c.conn.Close() // it is open
		return
	}
	_ = within(ctx, func() error { // the server rolls back when a connection ends
		if c.tx != nil {
			err := c.tx.Rollback()
			c.discard = c.discard || err != nil && !errors.Is(err, sql.ErrTxDone)
		}
		if c.options.NoAutocommit && !c.discard { // not after a failed rollback, because this commits whatever is left
			_, err := c.conn.ExecContext(ctx, "SET autocommit = 1")
			c.discard = err != nil
		}
		if c.discard {
			return c.conn.Raw(func(any) error { return driver.ErrBadConn })
		}
		return c.conn.Close()
	})
}

// within runs a call of database/sql that takes no context, and stops waiting for it when ctx ends.
// Such a call would wait for a hung server for ever.
func within(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
