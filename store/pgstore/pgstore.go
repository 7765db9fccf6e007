// Package pgstore keeps records in PostgreSQL, through pgx.
//
// It works at any default isolation level, and behind PgBouncer in transaction
// mode. The tables are in the first schema of the search path.
package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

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

// Store is an [idem.Store], and a [lock.Backend], in PostgreSQL.
type Store struct {
	idem.Store
	table *sqlkit.Table
	locks *lockqueue.Shared
	owned []*pgxpool.Pool
}

// Schema returns the SQL that creates the tables. It can be run again.
func Schema() string { return schema.Script() + lockSchema.Script() }

// Open connects to a postgres:// URL, which takes the options of libpq and
// pgxpool, and is otherwise like [New]. Its errors never show the password.
func Open(ctx context.Context, url string, options Options) (*Store, error) {
	u, err := storekit.ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("open postgres store: %w", err)
	}
	store, err := open(ctx, u, u.Scheme+url[len(u.Scheme):], options)
	if err != nil {
		return nil, fmt.Errorf("open store %s: %w", u.Name(), err)
	}
	return store, nil
}

func open(ctx context.Context, u storekit.URL, url string, options Options) (*Store, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil { // its text would repeat the URL
		return nil, errors.New("the URL is not valid: check its options and the files that they name, and percent-encode the password")
	}
	if !u.Options.Has("pool_max_conns") {
		config.MaxConns = 6
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, sqlkit.Timeout)
	if len(u.Hosts) > 1 && !u.Options.Has("target_session_attrs") {
		config.ConnConfig.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	if !u.Options.Has("default_query_exec_mode") {
		pooled, err := behindPooler(ctx, config.ConnConfig)
		if err != nil {
			return nil, err
		}
		if pooled { // which may not keep prepared statements
			config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
		}
	}
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, err
	}
	store, err := newStore(ctx, pool, options)
	if err != nil {
		pool.Close()
		return nil, err
	}
	store.owned = append(store.owned, pool)
	return store, nil
}

func behindPooler(ctx context.Context, config *pgx.ConnConfig) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return false, err
	}
	pooled, err := isPooler(ctx, conn)
	return pooled, errors.Join(err, conn.Close(ctx))
}

// isPooler reports whether the connection goes through a pooler such as PgBouncer. A pooler makes up
// the process id that it gives a client, so that id differs from the server's.
func isPooler(ctx context.Context, conn *pgx.Conn) (bool, error) {
	var pid uint32
	err := conn.QueryRow(ctx, `SELECT pg_backend_pid()`, pgx.QueryExecModeExec).Scan(&pid)
	return pid != conn.PgConn().PID(), err
}

// New keeps records through the caller's pool, which it never closes. It creates
// the tables if they are missing, and refuses those of a newer release.
//
// It opens one more connection like the pool's, so that leases are renewed
// however busy the pool is.
func New(ctx context.Context, pool *pgxpool.Pool, options Options) (*Store, error) {
	store, err := newStore(ctx, pool, options)
	if err != nil {
		return nil, fmt.Errorf("open postgres store: %w", err)
	}
	return store, nil
}

func newStore(ctx context.Context, pool *pgxpool.Pool, options Options) (*Store, error) {
	err := schema.Migrate(session(ctx, pool), transact(ctx, pool))
	if kindOf(err) == sqlkit.Denied {
		return nil, sqlkit.NoDDL(err)
	}
	if err != nil {
		return nil, err
	}
	var fsync, commit string
	if err := pool.QueryRow(ctx, `SELECT current_setting('fsync'), current_setting('synchronous_commit')`).Scan(&fsync, &commit); err != nil {
		return nil, err
	}
	if fsync == "off" || commit == "off" {
		cmp.Or(options.Logger, slog.Default()).Warn("PostgreSQL does not sync its commits, so a crash can lose records and let their work run again",
			"fsync", fsync, "synchronous_commit", commit)
	}
	config := pool.Config()
	config.MaxConns, config.MinConns, config.MinIdleConns = 1, 1, 0
	renewals, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, err
	}
	table := sqlkit.NewTable("postgres", postgres, db{pool}, db{renewals})
	return &Store{Store: storekit.NewTableStore(table), table: table, locks: lockqueue.NewShared(newLocks(table, renewals)), owned: []*pgxpool.Pool{renewals}}, nil
}

// Close finishes the calls under way, and closes the connections that the store opened. Shut the engine down first.
func (s *Store) Close() error {
	s.locks.Close()
	s.table.Close()
	for _, pool := range s.owned {
		pool.Close()
	}
	return nil
}
