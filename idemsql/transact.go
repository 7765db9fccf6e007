package idemsql

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql/sqldriver"
)

// Transact runs work so that all its writes through tx take effect, or none does. It keeps no record.
//
// If ctx has no transaction, Transact opens one, and runs work again after a conflict such as a deadlock.
//
// Otherwise it joins the transaction of ctx behind a savepoint. That may come from [DB.Join], from an outer Do
// or Transact, or from a guard on [DB.Engine]. In a guarded HTTP handler the writes therefore commit with the
// response, and after a conflict the guard runs the whole handler again.
func (db *DB[Tx]) Transact(ctx context.Context, work func(context.Context, Tx) error) error {
	for redo := (idem.Redo{}); ; {
		failure, err := db.transactOnce(ctx, work)
		if !redo.Again(ctx, failure) {
			return err
		}
	}
}

// transactOnce makes one attempt. failure decides whether there is another, and err is the caller's answer if there is none.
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
	err = work(ctx, db.driver.WithContext(ctx, s.tx))
	if err != nil {
		s.note(err)
		return s.failure(), err
	}
	err = s.commit(db.dialect.stillOpen)
	if err != nil {
		return s.failure(), fmt.Errorf("idemsql: commit: %w", err)
	}
	return nil, nil
}

// Join returns a context under which [Do], [Step] and [DB.Transact] become part of tx, each behind a
// savepoint. Nothing is final until you commit. After an error for which [IsConflict] holds, roll
// back and start again.
//
// After a deadlock, MySQL commits each further statement of tx by itself, so work must return that error at once.
// idem can prevent those commits only in a transaction that it has opened, as with Transact.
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
