package idemsql

import (
	"context"
	"fmt"

	"github.com/idem/idem"
)

// Transact runs work so that all its writes through tx take effect, or none. It keeps no record.
//
// In work that [DB.Engine] guards, such as an HTTP handler, it joins that transaction: the writes
// commit with the response, and after a conflict the guard runs the whole handler again. It also joins
// that of [DB.Join], or of a Do or Transact further out. Otherwise it opens one, and runs work again after a conflict.
func (db *DB[Tx]) Transact(ctx context.Context, work func(context.Context, Tx) error) error {
	for redo := (idem.Redo{}); ; {
		if failure, err := db.transactOnce(ctx, work); !redo.Again(ctx, failure) {
			return err
		}
	}
}

// transactOnce returns what decides about another attempt, and what the caller gets if there is none.
func (db *DB[Tx]) transactOnce(ctx context.Context, work func(context.Context, Tx) error) (failure, err error) {
	s, _, err := db.enter(ctx, db.dialect.open, callTime, db.engine.Policy().Timeout)
	if s != nil {
		defer s.rollback()
	}
	if err != nil {
		s.note(err)
		return s.failure(), fmt.Errorf("idemsql: begin: %w", err)
	}
	ctx = s.Bind(ctx)
	if err = work(ctx, db.driver.WithContext(ctx, s.tx)); err != nil {
		s.note(err)
		return s.failure(), err
	}
	if err = s.commit(db.dialect.stillOpen); err != nil {
		return s.failure(), fmt.Errorf("idemsql: commit: %w", err)
	}
	return nil, nil
}

// Join returns a context under which [Do], [Step] and [DB.Transact] become part of tx, each behind a
// savepoint. Nothing is final until you commit. After an error for which [IsConflict] holds, roll
// back and start again.
//
// After a deadlock MySQL commits each further statement of tx by itself, so work must return that error
// at once. Only in a transaction that the DB has opened, as with Transact, is it safe if work does not.
func (db *DB[Tx]) Join(ctx context.Context, tx Tx) context.Context {
	s := &scope[Tx]{db: db, tx: tx, leased: idem.Leased(ctx)}
	if outer := db.scopeOf(ctx); outer != nil {
		s.depth = outer.depth // so that savepoints have other names
	}
	var err error
	s.root = s
	if s.querier, err = db.driver.In(tx); err != nil {
		s.doom(fmt.Errorf("%w: %w", errMisused, err), 0)
	}
	return s.Bind(ctx)
}
