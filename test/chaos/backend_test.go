//go:build unix

package chaos_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

// backend is a kind of store. The place that url and dsn take is a server's address, or the path of a SQLite file.
type backend struct {
	name                   string
	server                 func() (*testserver.Server, error)
	url, dsn               func(place string) string
	driver                 string
	onlyLocks, onlyLongRun bool
}

var (
	redis = backend{
		name: "redis", url: func(address string) string { return "redis://" + address },
		server: func() (*testserver.Server, error) {
			return testserver.Redis("redis-server", "--appendonly", "yes", "--appendfsync", "always")
		},
	}
	postgres = backend{
		name: "postgres", driver: "pgx", url: postgresURL, dsn: postgresURL,
		server: func() (*testserver.Server, error) { return testserver.Postgres() },
	}
	sqlite = backend{
		name: "sqlite", driver: "sqlite3", url: func(path string) string { return "sqlite:" + path },
		dsn: func(path string) string {
			return "file:" + path + "?_pragma=busy_timeout(3000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)"
		},
	}
	zookeeper = backend{
		name: "zookeeper", url: func(address string) string { return "zk://" + address + "/chaos" },
		server: testserver.ZooKeeper, onlyLocks: true, onlyLongRun: true,
	}

	// Without a binary log, MariaDB lets a commit be read before it would survive a crash.
	mariadb = mysqlLike("mariadb", false, "mariadbd", "--log-bin=binlog", "--sync-binlog=1")
	mysql   = mysqlLike("mysql", true, "mysqld")

	backends = []backend{redis, postgres, mariadb, mysql, sqlite, zookeeper}
)

func postgresURL(address string) string { return testserver.PostgresURL(address, "postgres") }

func mysqlLike(name string, onlyLongRun bool, program string, args ...string) backend {
	return backend{
		name: name, driver: "mysql", onlyLongRun: onlyLongRun,
		url: func(address string) string { return "mysql://root@" + address + "/chaos" },
		dsn: func(address string) string { return testserver.MySQLDSN(address, "chaos") },
		server: func() (*testserver.Server, error) {
			server, err := testserver.MySQL(program, args...)
			if err == nil {
				if err = testserver.ExecMySQL(context.Background(), server.Address, "", "CREATE DATABASE chaos"); err != nil {
					server.Stop()
				}
			}
			return server, err
		},
	}
}

// runningStore is a server that the test has started, or a SQLite file.
type runningStore struct {
	backend
	process *testserver.Server // nil for a file
	place   string
}

func (b backend) start(t *testing.T) runningStore {
	t.Helper()
	if b.server == nil {
		return runningStore{backend: b, place: filepath.Join(t.TempDir(), "idem.db")}
	}
	server, err := b.server()
	testserver.Need(t, err)
	t.Cleanup(server.Stop)
	return runningStore{b, server, server.Address}
}

// connect opens the database directly, and not through a proxy. The caller closes the pool.
func (s runningStore) connect() *sql.DB { return testkit.Must(sql.Open(s.driver, s.dsn(s.place))) }

func (s runningStore) execute(t *testing.T, statement string) {
	pool := s.connect()
	defer pool.Close()
	testkit.Must(pool.ExecContext(t.Context(), statement))
}

// outage returns the fault that makes the store unavailable to all instances at once.
func (s runningStore) outage() (kind string, inflict func(lasts time.Duration) error) {
	if s.process == nil {
		return "store locked", s.holdWriteLock
	}
	return "store crash", func(lasts time.Duration) error {
		s.process.Kill()
		time.Sleep(lasts)
		return s.process.Start()
	}
}

func (s runningStore) holdWriteLock(lasts time.Duration) error {
	pool := testkit.Must(sql.Open(s.driver, s.dsn(s.place)+"&_txlock=immediate"))
	defer pool.Close()
	var tx *sql.Tx
	var err error
	if late := await("SQLite's write lock", func() bool {
		tx, err = pool.BeginTx(context.Background(), nil)
		return err == nil
	}); late != nil {
		return errors.Join(late, err)
	}
	time.Sleep(lasts)
	return tx.Rollback()
}
