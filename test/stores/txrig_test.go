//go:build unix

package stores_test

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/ncruces/go-sqlite3/driver"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/utils/tests"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/idemsql/idemgorm"
	"github.com/idem/idem/idemsql/idempgx"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

var sqlite = backend{"sqlite", func() (*testserver.Server, error) { return nil, nil }, func(t *testing.T, _ *testserver.Server) database {
	return database{url: "sqlite:" + filepath.Join(t.TempDir(), "app.db")}
}}

// pool reaches the database at an address, which may be a proxy's.
func (db database) pool(t *testing.T, address string) *sql.DB {
	t.Helper()
	driver, source := "sqlite3", "file:"+strings.TrimPrefix(db.url, "sqlite:")+"?_pragma=busy_timeout(50)&_pragma=journal_mode(wal)&_txlock=deferred"
	if db.isPostgres() {
		driver, source = "pgx", testserver.PostgresURL(address, db.name())+"&default_query_exec_mode=exec"
	} else if db.server != nil {
		driver, source = "mysql", testserver.MySQLDSN(address, db.name())+converting
	}
	pool := testkit.Must(sql.Open(driver, source))
	pool.SetMaxOpenConns(6)
	t.Cleanup(func() { _ = pool.Close() }) // MySQL's goodbye fails on a connection that a proxy has cut
	return pool
}

// access is one way to reach a database, whose transactions have the type Tx.
type access[Tx any] struct {
	open func(t *testing.T, db database, address string, connections int, options idemsql.Options) instance[Tx]
	exec func(ctx context.Context, tx Tx, sql string) error
}

// instance is what one process has.
type instance[Tx any] struct {
	*idemsql.DB[Tx]
	// begin opens a transaction as the application would by itself.
	begin func(context.Context) (tx Tx, end func(commit bool) error)
	inUse func() int
}

var standard = access[*sql.Tx]{
	open: func(t *testing.T, db database, address string, connections int, options idemsql.Options) instance[*sql.Tx] {
		pool := db.pool(t, address)
		pool.SetMaxOpenConns(connections)
		return instance[*sql.Tx]{testkit.Must(idemsql.New(t.Context(), pool, options)), func(ctx context.Context) (*sql.Tx, func(bool) error) {
			tx := testkit.Must(pool.BeginTx(ctx, nil))
			return tx, func(commit bool) error { return map[bool]func() error{true: tx.Commit, false: tx.Rollback}[commit]() }
		}, func() int { return pool.Stats().InUse }}
	},
	exec: func(ctx context.Context, tx *sql.Tx, sql string) error {
		_, err := tx.ExecContext(ctx, sql)
		return err
	},
}

var native = access[pgx.Tx]{
	open: func(t *testing.T, db database, address string, connections int, options idemsql.Options) instance[pgx.Tx] {
		url := fmt.Sprint(testserver.PostgresURL(address, db.name()), "&pool_max_conns=", connections)
		if strings.Contains(t.Name(), "pgbouncer") {
			url += "&default_query_exec_mode=exec"
		}
		pool := testkit.Must(pgxpool.New(t.Context(), url))
		t.Cleanup(pool.Close)
		return instance[pgx.Tx]{testkit.Must(idempgx.New(t.Context(), pool, options)), func(ctx context.Context) (pgx.Tx, func(bool) error) {
			tx := testkit.Must(pool.Begin(ctx))
			return tx, func(commit bool) error {
				return map[bool]func(context.Context) error{true: tx.Commit, false: tx.Rollback}[commit](ctx)
			}
		}, func() int { return int(pool.Stat().AcquiredConns()) }}
	},
	exec: func(ctx context.Context, tx pgx.Tx, sql string) error {
		_, err := tx.Exec(ctx, sql)
		return err
	},
}

// These tests give GORM only plain SQL, so it needs no dialect. Those with its real drivers are in package outside.
var withGORM = access[*gorm.DB]{
	open: func(t *testing.T, db database, address string, connections int, options idemsql.Options) instance[*gorm.DB] {
		pool := db.pool(t, address)
		pool.SetMaxOpenConns(connections)
		orm := testkit.Must(gorm.Open(tests.DummyDialector{}, &gorm.Config{ConnPool: pool, Logger: logger.Discard}))
		return instance[*gorm.DB]{testkit.Must(idemgorm.New(t.Context(), orm, options)), func(ctx context.Context) (*gorm.DB, func(bool) error) {
			tx := orm.WithContext(ctx).Begin()
			return tx, func(commit bool) error {
				return map[bool]func() *gorm.DB{true: tx.Commit, false: tx.Rollback}[commit]().Error
			}
		}, func() int { return pool.Stats().InUse }}
	},
	exec: func(_ context.Context, tx *gorm.DB, sql string) error { return tx.Exec(sql).Error },
}

// app is an application's database, with a table of two counters.
type app[Tx any] struct {
	*testing.T
	access[Tx]
	instance[Tx]
	database database
	admin    *sql.DB
}

func newApp[Tx any](t *testing.T, way access[Tx], db database) *app[Tx] {
	t.Helper()
	a := &app[Tx]{T: t, access: way, database: db}
	a.admin = db.pool(t, a.address())
	a.run(`CREATE TABLE counters (id INTEGER PRIMARY KEY, n BIGINT NOT NULL, version BIGINT NOT NULL)`, `INSERT INTO counters VALUES (1, 0, 1), (2, 0, 1)`)
	a.instance = a.start(a.address(), 6, idem.Policy{Wait: time.Minute})
	return a
}

func (a *app[Tx]) address() string { return a.database.address() }

func (a *app[Tx]) start(address string, connections int, policy idem.Policy) instance[Tx] {
	started := a.open(a.T, a.database, address, connections, idemsql.Options{Engine: idem.Options{Policy: policy, Logger: new(testkit.Log).Logger()}})
	a.Cleanup(func() { testkit.Check(started.Shutdown(context.Background())) })
	return started
}

func (a *app[Tx]) another() instance[Tx] {
	return a.start(a.address(), 6, idem.Policy{Wait: time.Minute})
}

func (a *app[Tx]) run(statements ...string) {
	for _, sql := range statements {
		testkit.Must(a.admin.ExecContext(a.Context(), sql))
	}
}

func (a *app[Tx]) number(query string) (n int) {
	testkit.Check(a.admin.QueryRowContext(a.Context(), query).Scan(&n))
	return n
}

func (a *app[Tx]) wantCounters(first, second int) {
	a.Helper()
	if x, y := a.number("SELECT n FROM counters WHERE id = 1"), a.number("SELECT n FROM counters WHERE id = 2"); x != first || y != second {
		a.Fatalf("the counters are %d and %d, want %d and %d", x, y, first, second)
	}
}

func (a *app[Tx]) add(ctx context.Context, tx Tx, id int) error {
	return a.exec(ctx, tx, fmt.Sprint("UPDATE counters SET n = n + 1 WHERE id = ", id))
}

// count is the usual work. Each run has a result of its own.
func (a *app[Tx]) count(ctx context.Context, tx Tx) (string, error) {
	return newName(), a.add(ctx, tx, 1)
}

func (a *app[Tx]) isSQLite() bool { return a.database.server == nil }

func (a *app[Tx]) isMySQL() bool { return strings.HasPrefix(a.database.url, "mysql") }

func keyed(key string) idem.Call { return idem.Call{Op: "count", Key: key} }

func (a *app[Tx]) tests() map[string]func() {
	return map[string]func(){
		"runs once and replays":               a.runsOnce,
		"a failure leaves nothing":            a.failureLeavesNothing,
		"hold stores an error alone":          a.holdStoresTheErrorAlone,
		"rivals commit once":                  a.rivalsCommitOnce,
		"waiters outlive a rollback":          a.waitersOutliveARollback,
		"a duplicate waits only so long":      a.duplicateWaitsOnlySoLong,
		"duplicates leave the pool alone":     a.duplicatesLeaveThePoolAlone,
		"a deadlock is run again":             func() { a.deadlockIsRunAgain(false) },
		"a hidden deadlock commits whole":     func() { a.deadlockIsRunAgain(true) },
		"a lost commit is found":              a.lostCommitIsFound,
		"joins the caller's transaction":      a.joins,
		"work may not commit":                 a.workMayNotCommit,
		"a stray call commits nothing":        a.strayCallCommitsNothing,
		"a lost transaction is not repeated":  a.lostTransactionIsNotRepeated,
		"steps and transactions do not cross": a.stepsAndTransactionsDoNotCross,
		"the work's text is no deadlock":      a.textIsNoDeadlock,
		"large results take turns":            a.largeResultsTakeTurns,
		"records expire":                      a.recordsExpire,
		"a handler commits its response":      a.handlerCommitsItsResponse,
		"a handler is run again":              a.handlerIsRunAgain,
		"insert or get":                       a.insertOrGet,
		"versions":                            a.versions,
		"row locks":                           a.rowLocks,
		"states":                              a.states,
		"a move raises the version":           a.moveRaisesTheVersion,
		"a key has one history":               a.keyHasOneHistory,
		"a lock lasts until the commit":       a.lockLastsUntilTheCommit,
		"an unseen commit is refused":         a.unseenCommitIsRefused,
		"names and values stay text":          a.namesStayText,
	}
}

func onAccess[Tx any](t *testing.T, name string, way access[Tx], backends ...backend) {
	t.Helper()
	for _, b := range backends {
		for test := range new(app[Tx]).tests() {
			t.Run(name+"/"+b.name+"/"+test, func(t *testing.T) {
				t.Parallel()
				newApp(t, way, b.database(t)).tests()[test]()
			})
		}
	}
}

func TestTransactions(t *testing.T) {
	onAccess(t, "sql", standard, sqlite, postgres, serializable, mysql, mariadb)
	onAccess(t, "pgx", native, postgres, serializable, pgbouncer)
	onAccess(t, "gorm", withGORM, mariadb)
}

const crowd, callsEach = 20, 15

// inCrowd makes calls from many goroutines at once, each call with a key of its own.
func inCrowd(call func(key string, n int)) {
	var callers sync.WaitGroup
	for caller := range crowd {
		callers.Go(func() {
			for n := range callsEach {
				call(fmt.Sprint(caller, "-", n), n)
			}
		})
	}
	callers.Wait()
}
