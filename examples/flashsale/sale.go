package main

import (
	"context"
	"database/sql"
	"errors"
	"log"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/lock"
)

type sale struct {
	locker *lock.Locker
	pool   *sql.DB
	db     *idemsql.DB[*sql.Tx]
}

type order struct {
	RequestID string `json:"request_id"`
	Left      int    `json:"left"`
}

var (
	errSoldOut = errors.New("sold out")
	errFenced  = errors.New("the write was refused: a later holder has had the lock")
)

func (s *sale) open(ctx context.Context) error {
	_, err := s.pool.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS products (sku TEXT PRIMARY KEY, stock INTEGER NOT NULL, fence BIGINT NOT NULL)`)
	if err == nil {
		_, err = s.pool.ExecContext(ctx, `INSERT INTO products VALUES ('tea', ?, 0) ON CONFLICT DO NOTHING`, *stock)
	}
	return err
}

func (s *sale) buy(ctx context.Context, sku, requestID string) (bought order, err error) {
	var outcome error
	// The database decides whether the sale counts, by the fencing token. So if the lock
	// was lost meanwhile, the outcome of the write still stands, and lock.ErrLost is ignored.
	refusal := s.locker.Do(ctx, "product:"+sku, func(ctx context.Context) error {
		bought, outcome = s.sell(ctx, sku, requestID)
		return nil
	})
	if errors.Is(refusal, lock.ErrLost) || refusal == nil {
		return bought, outcome
	}
	return order{}, refusal
}

func (s *sale) sell(ctx context.Context, sku, requestID string) (order, error) {
	// One statement reads the stock and stores this holder's fencing token in the row.
	// From then on the database refuses the writes of every earlier holder, whose tokens are lower.
	token, left, fence := lock.Token(ctx), 0, int64(0)
	err := s.pool.QueryRowContext(ctx, `UPDATE products SET fence = max(fence, ?) WHERE sku = ? RETURNING stock, fence`, token, sku).Scan(&left, &fence)
	if err != nil {
		return order{}, err
	}
	if fence != token {
		return order{}, errFenced
	}
	log.Printf("checking the buyer under token %d", token)
	time.Sleep(*checkTime)

	// The context is cancelled when the lock is lost, which usually stops the holder. But a process can be paused
	// just after it has checked the context. To show that the fencing token alone is enough, this write ignores the cancellation.
	call := idem.Call{Op: "buy", Key: requestID, Input: sku}
	return idemsql.Do(context.WithoutCancel(ctx), s.db, call, func(ctx context.Context, tx *sql.Tx) (order, error) {
		if left == 0 {
			return order{}, errSoldOut
		}
		bought := order{RequestID: requestID}
		err := tx.QueryRowContext(ctx, `UPDATE products SET stock = ? WHERE sku = ? AND fence <= ? RETURNING stock`, left-1, sku, token).Scan(&bought.Left)
		if errors.Is(err, sql.ErrNoRows) {
			err = errFenced
		}
		return bought, err
	})
}
