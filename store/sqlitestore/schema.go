package sqlitestore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/idem/idem/internal/sqlkit"
)

// Rows are appended in order of arrival, and found through an index on the first
// six bytes of the id. Ids are random, so every claim dirties some page of that
// index, and the smaller it is the better. The rest of the id is compared in the
// row; ids stay unique because every write holds the file's write lock.
var schema = sqlkit.Schema{Dialect: sqlkit.SQLite, VersionTable: "idem_schema", Steps: [][]string{{
	`CREATE TABLE idem_schema (version INTEGER NOT NULL) STRICT`,
	`CREATE TABLE idem_records (
	seq         INTEGER PRIMARY KEY,
	prefix      INTEGER NOT NULL,
	id          BLOB    NOT NULL,
	state       INTEGER NOT NULL,
	owner       BLOB    NOT NULL,
	claimed_at  INTEGER NOT NULL,
	lease_until INTEGER NOT NULL,
	expires_at  INTEGER NOT NULL,
	checksum    INTEGER NOT NULL,
	meta        BLOB    NOT NULL,
	result      BLOB
) STRICT`,
	`CREATE INDEX idem_records_by_id ON idem_records (prefix)`,
	`CREATE INDEX idem_records_by_expiry ON idem_records (expires_at) WHERE state = 2`,
	`CREATE INDEX idem_records_unfinished ON idem_records (seq) WHERE state <> 2`,
	`CREATE TABLE idem_barred (owner BLOB PRIMARY KEY, expires_at INTEGER NOT NULL) STRICT, WITHOUT ROWID`,
	`INSERT INTO idem_schema VALUES (1)`,
}}}

// Schema returns the SQL that creates the tables.
func Schema() string { return schema.Script() + lockSchema.Script() }

func (c *conn) session() sqlkit.Session { return sqlkit.Session{Exec: c.db.Exec, Number: c.queryInt} }

func (c *conn) migrate() error {
	return schema.Migrate(c.session(), func(body func(sqlkit.Session) error) error {
		return c.transaction(func() error { return body(c.session()) })
	})
}

// maxCheckTime keeps a large file from delaying start-up. Damage that the check
// does not reach is refused when a request meets it.
const maxCheckTime = 3 * time.Second

// checkIntegrity looks for damage that reads would not notice: a broken index
// can make a finished operation look new.
func (c *conn) checkIntegrity(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, maxCheckTime)
	defer cancel()
	defer c.db.SetInterrupt(c.db.SetInterrupt(limited))
	verdict := ""
	err := c.queryOnce(`PRAGMA integrity_check(idem_records)`, func(row *sqlite3.Stmt) { verdict = row.ColumnText(0) })
	switch {
	case errors.Is(err, sqlite3.INTERRUPT):
		return ctx.Err()
	case err == nil && verdict != "ok":
		return fmt.Errorf("%w: %.200q", sqlite3.CORRUPT, verdict)
	}
	return err
}
