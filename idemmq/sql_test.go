package idemmq_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/ncruces/go-sqlite3"

	"github.com/idem/idem/idemmq"
	"github.com/idem/idem/internal/testkit"
)

func TestWritesCommitOnlyWithTheMessagesRecord(t *testing.T) {
	db, pool, closeBooks := openBooks(t.Context())
	defer closeBooks()
	c, runs := newConsumer(t, db.Engine(), options{}), 0
	write := func(ctx context.Context, result error) error {
		runs++
		return db.Transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
			return errors.Join(charge(ctx, tx, m1.Payload), result)
		})
	}
	c.wantRetry(m1, func(ctx context.Context) error { return errors.Join(write(ctx, nil), errClosed) }, errClosed)
	c.wantRetry(m1, func(ctx context.Context) error { panic(write(ctx, nil) == nil) }, nil)

	runs = 0
	outcome := c.deliver(m1, func(ctx context.Context) error {
		if runs == 0 {
			_ = write(ctx, sqlite3.BUSY) // a conflict that the handler hides
			return nil
		}
		return write(ctx, nil)
	})
	c.wantSkip(m1)
	var charges int
	testkit.Check(pool.QueryRowContext(t.Context(), "SELECT count(*) FROM charges").Scan(&charges))
	if outcome.Action != idemmq.Acknowledge || runs != 2 || charges != 1 {
		t.Errorf("%d runs left %d charges, and the outcome is %+v", runs, charges, outcome)
	}
}
