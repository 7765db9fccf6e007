package idemsql

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql/sqldriver"
	"github.com/idem/idem/internal/sqlkit"
)

// schemas defines the tables. Times are Unix milliseconds. The sweep finds expired records through sweep_at, which is
// never later than expires_at. Unlike expires_at it does not change with the result, so a commit does not write to its index.
var schemas = map[Family]sqlkit.Schema{
	PostgreSQL: schemaOf(sqlkit.PostgreSQL, [][]string{{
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
	}}),
	MySQL: schemaOf(sqlkit.MySQL, [][]string{{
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
	}}),
	SQLite: schemaOf(sqlkit.SQLite, [][]string{{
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
	}}),
}

// Schema returns the SQL that creates the tables, for an application that may not. It can be run again.
func Schema(family Family) string { return schemas[family].Script() }

// migrationLock is "idem sql" in ASCII.
const migrationLock = 0x6964656D2073716C

func schemaOf(dialect sqlkit.Dialect, steps [][]string) sqlkit.Schema {
	return sqlkit.Schema{Dialect: dialect, VersionTable: "idem_sql_schema", AdvisoryLock: migrationLock, Steps: steps}
}

// migrate creates the tables, or brings them up to date.
func (db *DB[Tx]) migrate(ctx context.Context) error {
	return schemas[db.dialect.family].Migrate(session(ctx, db.driver), func(body func(sqlkit.Session) error) error {
		begin := sqldriver.Begin{Within: idem.Forever}
		if db.dialect.family == PostgreSQL {
			begin.Isolation = sql.LevelReadCommitted
		}
		conn, err := db.driver.Connect(ctx, begin)
		if err != nil {
			return err
		}
		defer conn.Close(ctx, false)
		_, _, err = conn.Begin(ctx)
		if err == nil {
			err = body(session(ctx, conn))
		}
		if err != nil {
			return err
		}
		return conn.Commit(ctx, sqldriver.Statement{})
	})
}

// session runs the SQL of a migration on the pool or in a transaction.
func session(ctx context.Context, on sqldriver.Querier) sqlkit.Session {
	return sqlkit.Session{
		Exec: func(sql string) error {
			_, err := on.Exec(ctx, sqldriver.Statement{SQL: sql})
			if kindOf(err) == sqlkit.Denied {
				return fmt.Errorf("%w: run the SQL of idemsql.Schema as a user who may create tables, and grant this user access to them", err)
			}
			return err
		},
		Number: func(sql string) (n int, err error) {
			_, err = on.QueryRow(ctx, sqldriver.Statement{SQL: sql}, &n)
			return n, err
		},
	}
}
