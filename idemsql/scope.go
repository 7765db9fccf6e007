package idemsql

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql/sqldriver"
	"github.com/idem/idem/internal/sqlkit"
)

// scope is a transaction, or the part of one behind a savepoint.
type scope[Tx any] struct {
	db      *DB[Tx]
	tx      Tx
	querier sqldriver.Querier
	conn    sqldriver.Conn[Tx] // of a transaction that the DB has opened

	watch          idem.TransactionWatch
	leased         idem.Receipt // the guarded work that it began in
	hiddenAttempts int

	root, parent   *scope[Tx]
	depth          int
	keepsSavepoint bool
	ended          atomic.Bool
	occupied       atomic.Bool                   // by a savepoint
	doomed         atomic.Pointer[idem.Conflict] // at the root: why it must not commit
}

type scopeKey[Tx any] struct{ db *DB[Tx] }

// Bind implements [idem.Transaction].
func (s *scope[Tx]) Bind(ctx context.Context) context.Context {
	return context.WithValue(s.watch.Bind(ctx), scopeKey[Tx]{s.db}, s)
}

// scopeOf skips what has ended, since a context can outlive its transaction.
func (db *DB[Tx]) scopeOf(ctx context.Context) *scope[Tx] {
	s, _ := ctx.Value(scopeKey[Tx]{db}).(*scope[Tx])
	for s != nil && s.ended.Load() {
		s = s.parent
	}
	return s
}

var (
	errMisused  = errors.New("idemsql: the transaction cannot be joined")
	errOccupied = fmt.Errorf("%w, since another call is using it: inside work, pass on the context that the work was given, and use one goroutine", errMisused)
	errOlder    = fmt.Errorf("%w by work on an ordinary engine, whose result would be stored even if that were rolled back: begin that work outside the transaction", errMisused)
	errStray    = errors.New("a call was still using the transaction when its work had ended: give background work a context of its own")
)

// enter opens a transaction, or a savepoint in that of ctx, and runs a first statement. A scope that it
// returns must be ended, also after an error.
func (db *DB[Tx]) enter(ctx context.Context, first sqldriver.Statement, firstTime, limit time.Duration) (s *scope[Tx], changed int64, err error) {
	parent := db.scopeOf(ctx)
	if parent == nil {
		return db.begin(ctx, first, firstTime, limit)
	}
	switch cause := parent.root.doomed.Load(); {
	case cause != nil:
		return nil, 0, cause.Err
	case parent.leased != idem.Leased(ctx):
		return nil, 0, errOlder
	case parent.occupied.Swap(true):
		return nil, 0, errOccupied
	case parent.ended.Load(): // just now
		parent.occupied.Store(false)
		return db.enter(ctx, first, firstTime, limit)
	}
	s = &scope[Tx]{db: db, tx: parent.tx, querier: parent.querier, leased: parent.leased, root: parent.root, parent: parent, depth: parent.depth + 1}
	if err := s.savepoint(ctx, "SAVEPOINT"); err != nil {
		s.doom(err, 0)
		parent.occupied.Store(false)
		return nil, 0, err
	}
	if first.SQL != db.dialect.open.SQL { // which is for a whole transaction
		ctx, cancel := context.WithTimeout(ctx, firstTime)
		defer cancel()
		changed, err = s.querier.Exec(ctx, first)
	}
	return s, changed, err
}

func (s *scope[Tx]) savepoint(ctx context.Context, verb string) error {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	_, err := s.querier.Exec(ctx, sqldriver.Statement{SQL: verb + " idem_" + strconv.Itoa(s.depth)})
	return err
}

const conflictAttempts = 100

func (s *scope[Tx]) doom(cause error, attempts int) {
	s.root.doomed.CompareAndSwap(nil, &idem.Conflict{Err: cause, Attempts: attempts})
}

// note keeps the transaction from committing after a conflict, whoever catches the error further out.
func (s *scope[Tx]) note(err error) {
	if s != nil && IsConflict(err) {
		s.doom(err, conflictAttempts)
	}
}

// failure returns the conflict, if there was one and it is this scope's to start again.
func (s *scope[Tx]) failure() error {
	if s == nil || s.conn == nil || s.doomed.Load() == nil {
		return nil
	}
	return s.doomed.Load()
}

// commit ends the scope in any case. last proves that the transaction is still the one that began.
func (s *scope[Tx]) commit(last sqldriver.Statement) (err error) {
	ctx := s.db.ending.Context(context.Background())
	vacant := s.vacate()
	if cause := s.root.doomed.Load(); cause != nil {
		err = cause.Err
	} else if s.parent == nil {
		err = s.conn.Commit(ctx, last)
	} else if err = s.lastInSavepoint(ctx, last); err == nil {
		s.parent.occupied.Store(false)
		return nil
	}
	if kindOf(err) == sqlkit.Aborted && s.root.doomed.Load() == nil {
		err = fmt.Errorf("%w: %w", errHidden, err)
		s.doom(err, s.root.hiddenAttempts)
	}
	s.note(err)
	s.end(ctx, vacant)
	return err
}

func (s *scope[Tx]) lastInSavepoint(ctx context.Context, last sqldriver.Statement) error {
	if last.SQL != s.db.dialect.stillOpen.SQL {
		if err := last.Checked(s.querier.Exec(ctx, last)); err != nil {
			return err
		}
	}
	// A handler usually has one, which the commit releases and checks just as well.
	// Not on SQLite, where the next would begin a transaction of its own if this one had been lost.
	if s.parent.conn != nil && !s.parent.keepsSavepoint && s.db.dialect.family != SQLite {
		s.parent.keepsSavepoint = true
		return nil
	}
	return s.savepoint(ctx, "RELEASE SAVEPOINT")
}

// rollback does nothing to a scope that has ended.
func (s *scope[Tx]) rollback() {
	if !s.ended.Load() {
		s.end(s.db.ending.Context(context.Background()), s.vacate())
	}
}

// strayTime is how long a goroutine that the work has left behind may finish its call.
const strayTime = time.Second

// vacate lets no new call join, and reports whether none is left inside.
func (s *scope[Tx]) vacate() bool {
	s.ended.Store(true)
	for waited := time.Duration(0); s.occupied.Load(); waited += 5 * time.Millisecond {
		if waited >= strayTime {
			s.doom(errStray, 1)
			return false
		}
		time.Sleep(5 * time.Millisecond)
	}
	return true
}

// end leaves the connection to a call that is still inside. The whole transaction then ends with that connection.
func (s *scope[Tx]) end(ctx context.Context, vacant bool) {
	if s.parent == nil {
		s.conn.Close(ctx, !vacant)
		s.db.leave()
	}
	if s.parent == nil || !vacant {
		return
	}
	defer s.parent.occupied.Store(false)
	err := s.savepoint(ctx, "ROLLBACK TO SAVEPOINT")
	if err == nil {
		err = s.savepoint(ctx, "RELEASE SAVEPOINT")
	}
	if err != nil { // its writes cannot be told from the others
		s.doom(fmt.Errorf("roll back to a savepoint: %w", err), s.root.hiddenAttempts)
	}
}
