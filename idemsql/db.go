// Package idemsql runs database work exactly once. It keeps the work's record in the work's own transaction,
// so that through any crash both commit or neither does. Start with [New] and [Do]. The package also has the
// classic guards for your own tables, such as versions and state machines: see [Table].
//
// It works on SQLite, PostgreSQL, MySQL and MariaDB through database/sql. The packages idempgx and idemgorm
// connect it to pgx and GORM, and package [sqldriver] to any other library.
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
	"github.com/idem/idem/internal/sqlkit"
	"github.com/idem/idem/store/storekit"
)

// Options configure a [DB]. The zero value is the safe default.
type Options struct {
	// Engine configures [DB.Engine]. Here the default retention is 30 days, and the
	// default failure policy is [idem.Rerun]: an error rolls back, and frees the key.
	Engine idem.Options
	// Isolation is the isolation level of the transactions that the DB opens. Default: the database's.
	Isolation sql.IsolationLevel
}

// DB is a database whose transactions have the type Tx. It is safe for concurrent use.
type DB[Tx any] struct {
	driver    sqldriver.Driver[Tx]
	dialect   *dialect
	isolation sql.IsolationLevel
	engine    *idem.Engine

	// autocommits is true on MySQL, unless the pool's connections have autocommit off.
	autocommits bool
	// writer is held by the one transaction that SQLite lets write. Waiting here is fairer than SQLite's
	// own polling. It is nil on the other databases.
	writer   chan struct{}
	progress atomic.Int64    // counts the transactions that have begun
	ending   deadline.Shared // the time limit of commits and rollbacks
	catalogs sync.Map        // from a table's name to its *catalog

	stopSweeper func()
}

// New returns a DB on the caller's pool, which it never closes. It finds out which database the pool
// reaches, and creates idem's tables there if they are missing. It fails if they are from a newer release.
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
	db.engine, err = idem.NewOnLedger(ledger[Tx]{db}, options.Engine)
	if err != nil {
		return nil, err
	}
	// Instances that start together can conflict over the tables, and on SQLite even over opening the file.
	err = db.prepare(ctx)
	for redo := (idem.Redo{}); IsConflict(err) && redo.Again(ctx, &idem.Conflict{Err: err, Attempts: conflictAttempts}); {
		err = db.prepare(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("idemsql: %w", err)
	}
	db.stopSweeper = storekit.Every(ctx, sweepInterval, db.sweep)
	return db, nil
}

// prepare finds out the dialect and the settings of the database, and migrates the tables.
func (db *DB[Tx]) prepare(ctx context.Context) (err error) {
	db.dialect, err = detect(ctx, db.driver)
	if err != nil {
		return err
	}
	switch db.dialect.family {
	case SQLite:
		db.writer = make(chan struct{}, 1)
	case MySQL:
		var autocommit int64
		var syncing sqlkit.MySQLSyncing
		settings := sqldriver.Statement{SQL: "SELECT " + sqlkit.MySQLSyncingColumns + ", @@autocommit + 0"}
		_, err := db.driver.QueryRow(ctx, settings, append(syncing.Fields(), &autocommit)...)
		if err != nil {
			return err
		}
		syncing.Warn(db.engine.Logger())
		db.autocommits = autocommit != 0
	}
	return db.migrate(ctx)
}

// Engine returns an engine that runs each operation in a transaction of this database, and keeps its record there.
// Give the engine to a guard, such as that of package idemhttp. The guarded work reaches the transaction through [DB.Transact].
func (db *DB[Tx]) Engine() *idem.Engine { return db.engine }

// Shutdown stops deleting expired records, refuses new operations, and waits for the running ones until ctx ends.
// Steps of work that runs on another engine are still accepted, so close the pool only once that engine has shut down too.
func (db *DB[Tx]) Shutdown(ctx context.Context) error {
	db.stopSweeper()
	return db.engine.Shutdown(ctx)
}

// callTime bounds each of idem's own exchanges with the database.
const callTime = 4 * time.Second

// begin opens a transaction, and runs its first statement within firstTime. A scope that it returns must be
// ended, even if there is an error too. limit bounds the wait for a connection.
func (db *DB[Tx]) begin(ctx context.Context, first sqldriver.Statement, firstTime, limit time.Duration) (s *scope[Tx], changed int64, err error) {
	options := sqldriver.Begin{Isolation: db.isolation, First: first, Within: firstTime, Claims: first.SQL == db.dialect.claimSQL, NoAutocommit: db.autocommits}
	conn, err := db.awaitConnection(ctx, options, limit)
	if err != nil {
		return nil, 0, fmt.Errorf("get a connection: %w", err)
	}
	s = &scope[Tx]{db: db, conn: conn, querier: conn, leased: idem.Leased(ctx)}
	s.root, s.hiddenAttempts = s, db.dialect.hiddenAttempts(first)
	s.tx, changed, err = conn.Begin(ctx)
	if err == nil {
		db.progress.Add(1)
	}
	return s, changed, err
}

// awaitConnection waits longer than callTime, up to limit, as long as other transactions are
// getting their connections. That shows that the pool is only busy, and the database is not down.
func (db *DB[Tx]) awaitConnection(ctx context.Context, options sqldriver.Begin, limit time.Duration) (sqldriver.Conn[Tx], error) {
	start := time.Now()
	for {
		begun := db.progress.Load()
		conn, err := db.connect(ctx, options)
		onlyBusy := errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && db.progress.Load() != begun
		if !onlyBusy || time.Since(start) > limit {
			return conn, err
		}
	}
}

// connect takes a connection within callTime. On SQLite it first takes the right to write.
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
		db.releaseWriter()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return conn, nil
}

func (db *DB[Tx]) releaseWriter() {
	if db.writer != nil {
		<-db.writer
	}
}
