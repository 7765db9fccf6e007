// Package mysqlstore keeps records in MySQL 8 or later, or in MariaDB, through go-sql-driver/mysql.
package mysqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/sqlkit"
	"github.com/idem/idem/store/storekit"
	"github.com/idem/idem/store/storekit/lockqueue"
)

// Options configure a [Store]. The zero value is the default.
type Options struct {
	// Logger is warned of a server that can lose acknowledged writes. Default: slog.Default().
	Logger *slog.Logger
}

// Store is an [idem.Store], and a [lock.Backend], in MySQL or MariaDB.
type Store struct {
	idem.Store
	locks *lockqueue.Shared
	stop  func()
	owned *sql.DB
}

// Schema returns the SQL that creates the tables. It can be run again.
func Schema() string { return schema.Script() + lockSchema.Script() }

const poolSize = 7

// Open connects to mysql://USER:PASSWORD@HOST:PORT/DATABASE, and is otherwise
// like [New]. The options are tls=true, ca_file, cert_file, key_file, and socket
// for a Unix socket. Its errors never show the password.
func Open(ctx context.Context, url string, options Options) (*Store, error) {
	u, err := storekit.ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("open mysql store: %w", err)
	}
	store, err := open(ctx, u, options)
	if err != nil {
		return nil, fmt.Errorf("open store %s: %w", u.Name(), err)
	}
	return store, nil
}

func open(ctx context.Context, u storekit.URL, options Options) (*Store, error) {
	config, err := configOf(u)
	if err != nil {
		return nil, err
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	pool := sql.OpenDB(connector)
	pool.SetMaxOpenConns(poolSize)
	pool.SetMaxIdleConns(poolSize)
	pool.SetConnMaxLifetime(time.Hour)
	store, err := newStore(ctx, pool, options)
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	store.owned = pool
	return store, nil
}

func configOf(u storekit.URL) (*mysql.Config, error) {
	if err := u.Only(append([]string{"tls", "socket"}, storekit.TLSOptions()...)...); err != nil {
		return nil, err
	}
	config := mysql.NewConfig()
	config.User, config.Passwd, config.DBName = u.User, u.Password, u.Path
	config.Net, config.Addr = "unix", u.Options.Get("socket")
	config.Timeout, config.Logger = sqlkit.Timeout, &mysql.NopLogger{}
	config.MaxAllowedPacket, config.Params = 0, map[string]string{"autocommit": "1"} // the packet limit is the server's
	addresses, err := u.Addresses("3306")
	switch secure := u.Options.Get("tls"); {
	case u.Path == "" || len(u.Hosts) > 1:
		return nil, errors.New("the URL must name one host and a database: write mysql://USER:PASSWORD@HOST/DATABASE")
	case secure != "" && secure != "true" && secure != "false":
		return nil, errors.New("the option tls must be true or false; for an authority of your own, name it in ca_file")
	case config.Addr != "":
		return config, nil
	case err != nil:
		return nil, err
	case secure == "true" || slices.ContainsFunc(storekit.TLSOptions(), u.Options.Has):
		config.TLS, err = u.TLS()
	}
	config.Net, config.Addr = "tcp", addresses[0]
	return config, err
}

// New keeps records through the caller's pool, which it never closes. It creates
// the tables if they are missing, and refuses those of a newer release.
//
// It keeps one of the pool's connections to itself, so that leases are renewed
// however busy the others are.
func New(ctx context.Context, pool *sql.DB, options Options) (*Store, error) {
	store, err := newStore(ctx, pool, options)
	if err != nil {
		return nil, fmt.Errorf("open mysql store: %w", err)
	}
	return store, nil
}

func newStore(ctx context.Context, pool *sql.DB, options Options) (*Store, error) {
	if pool.Stats().MaxOpenConnections == 1 {
		return nil, errors.New("the pool allows one connection, and the store needs two: raise SetMaxOpenConns")
	}
	maxPacket, err := checkServer(ctx, pool, cmp.Or(options.Logger, slog.Default()))
	if err == nil {
		err = schema.Migrate(session(ctx, pool), transact(ctx, pool))
	}
	if kindOf(err) == sqlkit.Denied {
		return nil, sqlkit.NoDDL(err)
	}
	if err != nil {
		return nil, err
	}

	renewals, release := reserved(pool, maxPacket)
	// A lost connection is replaced before a renewal needs it.
	keepAlive := func(ctx context.Context) (more bool) {
		ctx, cancel := context.WithTimeout(ctx, sqlkit.Timeout)
		defer cancel()
		_, _ = renewals.Exec(ctx, sqlkit.Statement{SQL: "DO 1"}) // requests report an outage
		return false
	}
	keepAlive(ctx)
	stopKeepingAlive := storekit.Every(ctx, 2*time.Second, keepAlive)
	table := sqlkit.NewTable("mysql", mySQL, pooled(pool, maxPacket), renewals)
	createLocks := func(ctx context.Context) error { return schema.CreateLocks(transact(ctx, pool), lockSchema) }
	locks := lockqueue.NewShared(table.Locks(mySQL, createLocks))
	return &Store{Store: storekit.NewTableStore(table), locks: locks, stop: func() {
		locks.Close()
		stopKeepingAlive()
		table.Close()
		release()
	}}, nil
}

func checkServer(ctx context.Context, pool *sql.DB, log *slog.Logger) (maxPacket int, err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var autocommit int
	var syncing sqlkit.MySQLSyncing
	err = pool.QueryRowContext(ctx, `SELECT `+sqlkit.MySQLSyncingColumns+`, @@autocommit + 0, @@max_allowed_packet`).Scan(append(syncing.Fields(), &autocommit, &maxPacket)...)
	switch {
	case err != nil:
		return 0, err
	case autocommit == 0:
		return 0, errors.New("the connections have autocommit off, so no record would be committed: add autocommit=1 to the DSN")
	}
	syncing.Warn(log)
	if maxPacket < 6<<20 {
		log.Warn("the database cannot take results of 4 MiB, and retries of those will get outcome-unknown", "max_allowed_packet", maxPacket)
	}
	return maxPacket, nil
}

// Close finishes the calls under way, and closes the connections that the store opened. Shut the engine down first.
func (s *Store) Close() error {
	s.stop()
	if s.owned != nil {
		_ = s.owned.Close() // fails only to say goodbye on a connection that has been cut, which loses nothing
	}
	return nil
}
