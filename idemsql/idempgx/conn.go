package idempgx

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem/idemsql/sqldriver"
)

// conn is a pooled connection for the time of one transaction.
type conn struct {
	querier
	relay   *relay
	options sqldriver.Begin
	pooled  *pgxpool.Conn
	tx      lent
	changed int64 // by the first statement

	// The rest is for the relay.
	leftPool time.Time // when the connection was taken from the pool
	relayed  chan bool // says whether the previous transaction's commit has begun this one
	next     *conn     // the transaction that Commit has begun
}

// lent is a transaction that the work can use, but not end.
type lent struct{ pgx.Tx }

func (*lent) Commit(context.Context) error   { return sqldriver.ErrEnded }
func (*lent) Rollback(context.Context) error { return sqldriver.ErrEnded }

// closed is a transaction whose every method fails. It replaces one that has ended, because pgx does not notice
// a COMMIT that was sent in a batch, and would let the work go on using the connection.
var closed = func() pgx.Tx {
	var batch pgx.Batch
	batch.BeginTx(pgx.TxOptions{})
	return pgx.FailedBatchResults(&batch, pgx.ErrTxClosed).Tx()
}()

// queue adds a statement, unless it is empty.
func queue(batch *pgx.Batch, statement sqldriver.Statement, changed *int64) {
	if statement.SQL != "" {
		batch.Queue(statement.SQL, statement.Args...).Exec(func(tag pgconn.CommandTag) error {
			*changed = tag.RowsAffected()
			return nil
		})
	}
}

func (c *conn) Begin(ctx context.Context) (_ pgx.Tx, changed int64, err error) {
	if c.tx.Tx == nil { // otherwise the relay has begun it already
		ctx, cancel := context.WithTimeout(ctx, c.options.Within)
		defer cancel()
		var batch pgx.Batch
		batch.BeginTx(pgx.TxOptions{IsoLevel: isolationLevels[c.options.Isolation]})
		queue(&batch, c.options.First, &c.changed)
		results := c.pooled.Conn().SendBatch(ctx, &batch)
		c.tx.Tx, err = results.Tx(), results.Close()
	}
	return &c.tx, c.changed, err
}

func (c *conn) Commit(ctx context.Context, last sqldriver.Statement) error {
	switch c.pooled.Conn().PgConn().TxStatus() {
	case 'I':
		return sqldriver.ErrEnded
	case 'E':
		return pgx.ErrTxCommitRollback
	}
	if c.pooled.Conn().PgConn().IsBusy() {
		return sqldriver.ErrNotSent
	}
	batch := pgx.Batch{QueuedQueries: make([]*pgx.QueuedQuery, 0, 5)}
	var changed int64
	committed := false
	queue(&batch, last, &changed)
	batch.Queue("COMMIT").Exec(func(pgconn.CommandTag) error {
		committed = true
		return nil
	})
	next := c.relay.successor(c)
	if next != nil {
		// Not COMMIT AND CHAIN, which would pass on whatever the work has set for its own transaction.
		batch.Queue(beginSQL(next.options))
		// The server answers the commit only together with the claim. So the claim must fail, and not wait, if the table is locked.
		batch.Queue("LOCK idem_calls IN ROW EXCLUSIVE MODE NOWAIT")
		queue(&batch, next.options.First, &next.changed)
	}
	err := c.pooled.Conn().SendBatch(ctx, &batch).Close()
	if err == nil {
		c.next = next
	} else if next != nil {
		next.relayed <- false // it now begins by itself, and meets the error again if that was its own
	}
	if !committed {
		return err
	}
	if errors.Is(last.Checked(changed, nil), sqldriver.ErrUnchanged) { // the work ended our transaction and began another, which is now committed
		return sqldriver.ErrEnded
	}
	return nil
}

func beginSQL(options sqldriver.Begin) string {
	if level := isolationLevels[options.Isolation]; level != "" {
		return "begin isolation level " + string(level)
	}
	return "begin"
}

func (c *conn) Close(ctx context.Context, inUse bool) {
	if inUse {
		_ = c.pooled.Hijack().PgConn().Conn().Close() // only the socket is safe to touch
		c.relay.freeSlot()
		return
	}
	tx := c.tx.Tx
	c.tx.Tx = closed
	if c.next != nil {
		c.next.querier, c.next.pooled, c.next.tx.Tx, c.next.leftPool = c.querier, c.pooled, tx, c.leftPool
		c.next.relayed <- true
		return
	}
	if c.pooled.Conn().PgConn().TxStatus() != 'I' {
		_, _ = c.pooled.Exec(ctx, "ROLLBACK") // the pool drops a connection that is still in a transaction
	}
	c.pooled.Release()
	c.relay.freeSlot()
}
