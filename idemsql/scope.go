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

// scope is a whole transaction, or the part of one that follows a savepoint. Each Do, Step and Transact has a scope.
// Scopes nest, and a scope has at most one open child at a time, because a transaction runs one statement at a time.
type scope[Tx any] struct {
	db      *DB[Tx]
	tx      Tx
	querier sqldriver.Querier
	conn    sqldriver.Conn[Tx] // set only for a whole transaction that the DB has opened
	watch   idem.TransactionWatch

	// leased names the work on an ordinary engine inside which the transaction began, if any.
	leased idem.Receipt
	// hiddenAttempts is how often the work may run if it loses its transaction and does not return the error.
	hiddenAttempts int

	root, parent *scope[Tx]
	depth        int // numbers the savepoint
	// keepsSavepoint says that a child's savepoint was left for the commit to release.
	keepsSavepoint bool
	ended          atomic.Bool
	occupied       atomic.Bool // a child is open
	// doomed is used only in the root. It says why the transaction must not commit.
	doomed atomic.Pointer[idem.Conflict]
}

type scopeKey[Tx any] struct{ db *DB[Tx] }

// Bind implements [idem.Transaction].
func (s *scope[Tx]) Bind(ctx context.Context) context.Context {
	return context.WithValue(s.watch.Bind(ctx), scopeKey[Tx]{s.db}, s)
}

// scopeOf returns the innermost open scope of ctx, or nil. It skips those that have ended,
// because a context can outlive its transaction.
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

// enter opens a transaction, or a savepoint if ctx already has a transaction, and runs a first statement.
// A scope that it returns must be ended, even if there is an error too.
func (db *DB[Tx]) enter(ctx context.Context, first sqldriver.Statement, firstTime, limit time.Duration) (s *scope[Tx], changed int64, err error) {
	parent := db.scopeOf(ctx)
	if parent == nil {
		return db.begin(ctx, first, firstTime, limit)
	}
	if cause := parent.root.doomed.Load(); cause != nil {
		return nil, 0, cause.Err
	}
	if parent.leased != idem.Leased(ctx) {
		return nil, 0, errOlder
	}
	wasOccupied := parent.occupied.Swap(true)
	if wasOccupied {
		return nil, 0, errOccupied
	}
	if parent.ended.Load() { // it has ended since scopeOf found it
		parent.occupied.Store(false)
		return db.enter(ctx, first, firstTime, limit)
	}
	s = &scope[Tx]{db: db, tx: parent.tx, querier: parent.querier, leased: parent.leased, root: parent.root, parent: parent, depth: parent.depth + 1}
	if err := s.savepoint(ctx, "SAVEPOINT"); err != nil {
		s.doom(err, 0)
		parent.occupied.Store(false)
		return nil, 0, err
	}
	if first.SQL != db.dialect.open.SQL { // that statement is needed only at the start of a whole transaction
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

// conflictAttempts is how often work runs at most while it keeps losing to other transactions.
const conflictAttempts = 100

// doom keeps the whole transaction from committing. attempts says how many runs of its work are worthwhile.
// Only the first cause is kept.
func (s *scope[Tx]) doom(cause error, attempts int) {
	s.root.doomed.CompareAndSwap(nil, &idem.Conflict{Err: cause, Attempts: attempts})
}

// note dooms the transaction if err is a conflict, so that it does not commit even if an outer caller drops the error.
func (s *scope[Tx]) note(err error) {
	if s != nil && IsConflict(err) {
		s.doom(err, conflictAttempts)
	}
}

// failure returns why the transaction is doomed, if this scope opened it. Only that scope can run the work again.
func (s *scope[Tx]) failure() error {
	if s == nil || s.conn == nil || s.doomed.Load() == nil {
		return nil
	}
	return s.doomed.Load()
}

// commit commits the transaction or releases the savepoint, and ends the scope whether or not that succeeds.
// The statement last runs first. It fails if the database has silently ended the transaction that the scope began.
func (s *scope[Tx]) commit(last sqldriver.Statement) (err error) {
	ctx := s.db.ending.Context(context.Background())
	vacant := s.vacate()
	if cause := s.root.doomed.Load(); cause != nil {
		err = cause.Err
	} else if s.parent == nil {
		err = s.conn.Commit(ctx, last)
	} else {
		err = s.commitSavepoint(ctx, last)
	}
	if err == nil && s.parent != nil {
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

func (s *scope[Tx]) commitSavepoint(ctx context.Context, last sqldriver.Statement) error {
	if last.SQL != s.db.dialect.stillOpen.SQL {
		if err := last.Checked(s.querier.Exec(ctx, last)); err != nil {
			return err
		}
	}
	// A handler usually has only one savepoint. Leaving that for the commit to release saves a round trip, and
	// the commit notices a lost transaction just as well. On SQLite it is released at once: if the transaction
	// had been lost there, the next savepoint would begin a transaction of its own.
	if s.parent.conn != nil && !s.parent.keepsSavepoint && s.db.dialect.family != SQLite {
		s.parent.keepsSavepoint = true
		return nil
	}
	return s.savepoint(ctx, "RELEASE SAVEPOINT")
}

// rollback undoes the writes of the scope and ends it. It does nothing to a scope that has ended.
func (s *scope[Tx]) rollback() {
	if !s.ended.Load() {
		s.end(s.db.ending.Context(context.Background()), s.vacate())
	}
}

// strayTime is how long a scope that is ending waits for a child, which a goroutine of the work has left open.
const strayTime = time.Second

// vacate lets no new child join the scope, and waits for an open one to end. If that does not
// end in time, vacate dooms the transaction and reports false.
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

// end rolls back whatever the scope has not committed. If a child is still open, the connection is not safe to use:
// the root then discards the connection, which rolls the whole transaction back.
func (s *scope[Tx]) end(ctx context.Context, vacant bool) {
	if s.parent == nil {
		s.conn.Close(ctx, !vacant)
		s.db.releaseWriter()
	}
	if s.parent == nil || !vacant {
		return
	}
	defer s.parent.occupied.Store(false)
	err := s.savepoint(ctx, "ROLLBACK TO SAVEPOINT")
	if err == nil {
		err = s.savepoint(ctx, "RELEASE SAVEPOINT")
	}
	if err != nil { // the scope's writes can now be undone only with all the others
		s.doom(fmt.Errorf("roll back to a savepoint: %w", err), s.root.hiddenAttempts)
	}
}
