package idemsql

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/sqldriver"
	"github.com/idem/idem/internal/sqlstore"
)

// Times are Unix milliseconds. sweep_at is never after expires_at, and does not change
// with the result, which spares the commit a write to the index.
var schemas = map[Family]sqlstore.Schema{
	PostgreSQL: {{
		`CREATE TABLE IF NOT EXISTS idem_sql_schema (version integer PRIMARY KEY)`,
		`CREATE TABLE IF NOT EXISTS idem_calls (
	claimed_at bigint NOT NULL,
	sweep_at   bigint NOT NULL,
	expires_at bigint NOT NULL,
	id         bytea  PRIMARY KEY,
	owner      bytea  NOT NULL,
	meta       bytea  NOT NULL,
	result     bytea
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.05)`,
		`CREATE INDEX IF NOT EXISTS idem_calls_by_sweep ON idem_calls (sweep_at)`,
		`CREATE TABLE IF NOT EXISTS idem_history (
	number   bigint GENERATED ALWAYS AS IDENTITY,
	moved_at bigint NOT NULL,
	subject  bytea  NOT NULL,
	state    bytea  NOT NULL,
	PRIMARY KEY (subject, number)
)`,
		`INSERT INTO idem_sql_schema VALUES (1) ON CONFLICT DO NOTHING`,
	}},
	MySQL: {{
		`CREATE TABLE IF NOT EXISTS idem_sql_schema (version INT NOT NULL PRIMARY KEY) ENGINE = InnoDB`,
		`CREATE TABLE IF NOT EXISTS idem_calls (
	id         VARBINARY(32) NOT NULL PRIMARY KEY,
	owner      VARBINARY(16) NOT NULL,
	claimed_at BIGINT        NOT NULL,
	sweep_at   BIGINT        NOT NULL,
	expires_at BIGINT        NOT NULL,
	meta       LONGBLOB      NOT NULL,
	result     LONGBLOB,
	INDEX idem_calls_by_sweep (sweep_at)
) ENGINE = InnoDB`,
		`CREATE TABLE IF NOT EXISTS idem_history (
	number   BIGINT         NOT NULL AUTO_INCREMENT PRIMARY KEY,
	moved_at BIGINT         NOT NULL,
	subject  VARBINARY(32)  NOT NULL,
	state    VARBINARY(255) NOT NULL,
	INDEX idem_history_by_subject (subject)
) ENGINE = InnoDB`,
		`INSERT INTO idem_sql_schema VALUES (1) ON DUPLICATE KEY UPDATE version = version`,
	}},
	SQLite: {{
		`CREATE TABLE IF NOT EXISTS idem_sql_schema (version INTEGER PRIMARY KEY)`,
		`CREATE TABLE IF NOT EXISTS idem_calls (
	id         BLOB    NOT NULL PRIMARY KEY,
	owner      BLOB    NOT NULL,
	claimed_at INTEGER NOT NULL,
	sweep_at   INTEGER NOT NULL,
	expires_at INTEGER NOT NULL,
	meta       BLOB    NOT NULL,
	result     BLOB
)`,
		`CREATE INDEX IF NOT EXISTS idem_calls_by_sweep ON idem_calls (sweep_at)`,
		`CREATE TABLE IF NOT EXISTS idem_history (
	number   INTEGER PRIMARY KEY,
	moved_at INTEGER NOT NULL,
	subject  BLOB    NOT NULL,
	state    BLOB    NOT NULL
)`,
		`CREATE INDEX IF NOT EXISTS idem_history_by_subject ON idem_history (subject)`,
		`INSERT INTO idem_sql_schema VALUES (1) ON CONFLICT DO NOTHING`,
	}},
}

// Schema returns the SQL that creates the tables, for an application that may not. It can be run again.
func Schema(family Family) string { return schemas[family].Script() }

var tableExists = map[Family]string{
	// Not to_regclass, whose cache can be behind another instance's commit.
	PostgreSQL: `SELECT count(*) FROM pg_class WHERE relname = 'idem_sql_schema' AND pg_table_is_visible(oid)`,
	MySQL:      `SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'idem_sql_schema'`,
	SQLite:     `SELECT count(*) FROM sqlite_master WHERE name = 'idem_sql_schema'`,
}

// migrationLock is "idem sql" in ASCII.
const migrationLock = 0x6964656D2073716C

// migrate needs a lock only on PostgreSQL. Elsewhere every statement can be run twice at once.
func (db *DB[Tx]) migrate(ctx context.Context) error {
	var on sqldriver.Querier = db.driver
	family := db.dialect.family
	version := func() (version int, err error) {
		if _, err = on.QueryRow(ctx, sqldriver.Statement{SQL: tableExists[family]}, &version); version > 0 {
			_, err = on.QueryRow(ctx, sqldriver.Statement{SQL: `SELECT coalesce(max(version), 0) FROM idem_sql_schema`}, &version)
		}
		return version, err
	}
	exclusively := func(body func() error) error {
		begin := sqldriver.Begin{Within: idem.Forever}
		if family == PostgreSQL {
			begin.Isolation, begin.First.SQL = sql.LevelReadCommitted, fmt.Sprintf(`SELECT pg_advisory_xact_lock(%d)`, migrationLock)
		}
		conn, err := db.driver.Connect(ctx, begin)
		if err != nil {
			return err
		}
		defer conn.Close(ctx, false)
		if _, _, err = conn.Begin(ctx); err != nil {
			return err
		}
		on = conn
		if err := body(); err != nil {
			return err
		}
		return conn.Commit(ctx, sqldriver.Statement{})
	}
	return schemas[family].Migrate(version, exclusively, func(sql string) error {
		_, err := on.Exec(ctx, sqldriver.Statement{SQL: sql})
		if err != nil && strings.Contains(err.Error(), "denied") {
			return fmt.Errorf("%w: run the SQL of idemsql.Schema as a user who may create tables, and grant this user access to them", err)
		}
		return err
	})
}

const sweepInterval = 5 * time.Second

// sweep reads first and deletes by id, so that it locks no range, and takes SQLite's writer only if there is work.
func (db *DB[Tx]) sweep(ctx context.Context) (more bool) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	var ids []idem.ID
	var now int64
	if _, err := db.driver.QueryRow(ctx, sqldriver.Statement{SQL: "SELECT " + db.dialect.now}, &now); err != nil {
		return false
	}
	expired := db.dialect.bind(`SELECT id FROM idem_calls WHERE sweep_at <= ? AND expires_at <= ? ORDER BY sweep_at LIMIT ?`, now, now, int64(sqlstore.SweepStep))
	err := db.driver.Query(ctx, expired, func(scan func(...any) error) error {
		var id []byte
		err := scan(&id)
		if ids = append(ids, idem.ID{}); err == nil {
			copy(ids[len(ids)-1][:], id)
		}
		return err
	})
	if err != nil || len(ids) == 0 {
		return false
	}
	s, deleted, err := db.begin(ctx, db.dialect.deleteExpired(ids...), callTime, 0)
	if s != nil {
		defer s.rollback()
	}
	return err == nil && s.commit(sqldriver.Statement{}) == nil && deleted == sqlstore.SweepStep
}
