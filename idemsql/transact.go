package idemsql

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql/sqldriver"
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
		defer s.watch.End()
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
//
// idem does not see your commit, so [idem.AfterTransaction] cannot wait for it. Under this context it rolls
// tx back and returns [idem.ErrCommitUnseen].
func (db *DB[Tx]) Join(ctx context.Context, tx Tx) context.Context {
	s := &scope[Tx]{db: db, tx: tx, leased: idem.Leased(ctx)}
	s.root = s
	outer := db.scopeOf(ctx)
	if outer != nil {
		s.depth = outer.depth // so that savepoints have other names
	}
	var err error
	s.querier, err = db.driver.In(tx)
	if err != nil {
		s.doom(fmt.Errorf("%w: %w", errMisused, err), 0)
	}
	if err != nil || outer.runsOn(s.querier) {
		s.watch.End() // there is no further transaction to wait for
	} else {
		s.watch.Abort = s.abort
	}
	return s.Bind(ctx)
}

// runsOn reports whether the querier belongs to the transaction of s, as when work joins the transaction that it was given.
func (s *scope[Tx]) runsOn(querier sqldriver.Querier) bool {
	if s == nil {
		return false
	}
	own, err := s.db.driver.In(s.tx)
	return err == nil && reflect.ValueOf(own).Comparable() && own == querier
}

// abort rolls back the application's own transaction for [idem.AfterTransaction]. It also logs
// why, because a program that ignores that function's error sees only its next statement fail.
func (s *scope[Tx]) abort() (aborted bool) {
	wasOpen := s.db.driver.Abort(s.db.ending.Context(context.Background()), s.tx)
	if wasOpen {
		s.doomed.Store(&idem.Conflict{Err: fmt.Errorf("%w: %w", errMisused, idem.ErrCommitUnseen)})
		s.db.engine.Logger().Error("a joined transaction was rolled back", "error", idem.ErrCommitUnseen)
	}
	cause := s.doomed.Load()
	return cause != nil && errors.Is(cause, idem.ErrCommitUnseen)
}
