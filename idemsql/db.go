// Package idemsql runs database work exactly once, by keeping its record in the
// same transaction: through any crash, both commit or neither does. It also has
// the classic guards for your own tables; see [Table].
//
// It works on SQLite, PostgreSQL, MySQL and MariaDB, through database/sql, and
// through pgx and GORM by its sub-packages.
package idemsql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql/sqldriver"
	"github.com/idem/idem/internal/deadline"
	"github.com/idem/idem/internal/rules"
	"github.com/idem/idem/internal/sqlkit"
)

// Options configure a [DB]. The zero value is the safe default.
type Options struct {
	// Engine configures [DB.Engine]. Here the default retention is 30 days, and the
	// default failure policy is [idem.Rerun]: an error rolls back, and frees the key.
	Engine idem.Options
	// Isolation is that of the transactions which the DB opens. Default: the database's.
	Isolation sql.IsolationLevel
}

// DB is a database whose transactions have the type Tx. It is safe for concurrent use.
type DB[Tx any] struct {
	driver    sqldriver.Driver[Tx]
	dialect   *dialect
	isolation sql.IsolationLevel
	engine    *idem.Engine

	autocommits bool            // MySQL, unless its connections are set not to
	writer      chan struct{}   // SQLite's one, for which a queue is fairer than its polling
	progress    atomic.Int64    // counts the transactions that have begun
	ending      deadline.Shared // of commits and rollbacks
	catalogs    sync.Map        // from a table's name to its *catalog

	stopSweeper func()
}

// New keeps records through the caller's pool, which it never closes. It finds out which
// database that is, creates its tables if they are missing, and refuses those of a newer release.
func New(ctx context.Context, pool *sql.DB, options Options) (*DB[*sql.Tx], error) {
	return NewOnDriver(ctx, sqldriver.NewStandard(pool, func(tx *sql.Tx) *sql.Tx { return tx }, func(tx *sql.Tx) (sqldriver.Transaction, error) {
		if tx == nil {
			return nil, errors.New("the transaction is nil")
		}
		return tx, nil
	}), options)
}

// NewOnDriver is [New] for another library's transactions. Package [sqldriver] says how to write the driver.
func NewOnDriver[Tx any](ctx context.Context, driver sqldriver.Driver[Tx], options Options) (_ *DB[Tx], err error) {
	db := &DB[Tx]{driver: driver, isolation: options.Isolation}
	db.ending.Limit = callTime
	policy := &options.Engine.Policy
	policy.Retention, policy.OnFailure = cmp.Or(policy.Retention, 30*24*time.Hour), cmp.Or(policy.OnFailure, idem.Rerun)
	if db.engine, err = idem.NewOnLedger(ledger[Tx]{db}, options.Engine); err != nil {
		return nil, err
	}
	// Instances that start together meet in the tables, and on SQLite already in opening the file.
	err = db.prepare(ctx)
	for redo := (idem.Redo{}); IsConflict(err) && redo.Again(ctx, &idem.Conflict{Err: err, Attempts: conflictAttempts}); {
		err = db.prepare(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("idemsql: %w", err)
	}
	var sweeper sync.WaitGroup
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	sweeper.Go(func() { rules.Every(ctx, sweepInterval, db.sweep) })
	db.stopSweeper = func() { cancel(); sweeper.Wait() }
	return db, nil
}

func (db *DB[Tx]) prepare(ctx context.Context) (err error) {
	if db.dialect, err = detect(ctx, db.driver); err != nil {
		return err
	}
	switch db.dialect.family {
	case SQLite:
		db.writer = make(chan struct{}, 1)
	case MySQL:
		var autocommit int64
		var syncing sqlkit.MySQLSyncing
		if _, err := db.driver.QueryRow(ctx, sqldriver.Statement{SQL: "SELECT " + sqlkit.MySQLSyncingColumns + ", @@autocommit + 0"}, append(syncing.Fields(), &autocommit)...); err != nil {
			return err
		}
		syncing.Warn(db.engine.Logger())
		db.autocommits = autocommit != 0
	}
	return db.migrate(ctx)
}

// Engine returns an engine that runs each operation in a transaction of this database, with its record.
// Give it to a guard, such as idemhttp's, and the guarded work finds the transaction through [DB.Transact].
func (db *DB[Tx]) Engine() *idem.Engine { return db.engine }

// Shutdown is that of [idem.Engine]. Close the pool afterwards, once no work on another engine has steps left.
func (db *DB[Tx]) Shutdown(ctx context.Context) error {
	db.stopSweeper()
	return db.engine.Shutdown(ctx)
}

// callTime bounds each of idem's own exchanges with the database.
const callTime = 4 * time.Second

// begin opens a transaction. It waits for a connection as long as other transactions are getting
// theirs, up to limit: a queue is no outage. firstTime is for the statement that goes with BEGIN.
func (db *DB[Tx]) begin(ctx context.Context, first sqldriver.Statement, firstTime, limit time.Duration) (s *scope[Tx], changed int64, err error) {
	start := time.Now()
	options := sqldriver.Begin{Isolation: db.isolation, First: first, Within: firstTime, Claims: first.SQL == db.dialect.claimSQL, NoAutocommit: db.autocommits}
	var conn sqldriver.Conn[Tx]
	for conn == nil {
		seen := db.progress.Load()
		if conn, err = db.connect(ctx, options); err != nil && (!errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil || db.progress.Load() == seen || time.Since(start) > limit) {
			return nil, 0, fmt.Errorf("get a connection: %w", err)
		}
	}
	s = &scope[Tx]{db: db, conn: conn, querier: conn, leased: idem.Leased(ctx)}
	s.root, s.hiddenAttempts = s, db.dialect.hiddenAttempts(first)
	if s.tx, changed, err = conn.Begin(ctx); err == nil {
		db.progress.Add(1)
	}
	return s, changed, err
}

func (db *DB[Tx]) connect(ctx context.Context, options sqldriver.Begin) (sqldriver.Conn[Tx], error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	if db.writer != nil {
		select {
		case db.writer <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	conn, err := db.driver.Connect(ctx, options)
	if err != nil {
		db.leave()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return conn, nil
}

func (db *DB[Tx]) leave() {
	if db.writer != nil {
		<-db.writer
	}
}
