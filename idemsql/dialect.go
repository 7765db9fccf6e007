package idemsql

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql/sqldriver"
	"github.com/idem/idem/internal/sqlkit"
)

// Family is a kind of database.
type Family string

// The families.
const (
	SQLite     Family = "sqlite"
	PostgreSQL Family = "postgres"
	MySQL      Family = "mysql" // and MariaDB
)

// dialect is the SQL of this package that differs between the families.
type dialect struct {
	family  Family
	kit     sqlkit.Dialect
	mariaDB bool
	quote   string
	now     string
	// blob is the placeholder for a value that the method bytes has prepared.
	blob string
	// latest ends a SELECT that must see the latest committed rows, and not the transaction's snapshot. Only MySQL needs it.
	latest string
	// open is sent after the BEGIN of a transaction that has no record, and stillOpen before its COMMIT.
	// stillOpen fails if the database has silently ended the transaction in between.
	open, stillOpen sqldriver.Statement

	claimSQL, completeSQL string
}

func newDialect(family Family) *dialect {
	kit := schemas[family].Dialect
	// SQLite gets backquotes too, because it would take a misspelt name in double quotes for a string.
	d := &dialect{family: family, kit: kit, now: kit.Now(), quote: "`", blob: "?"}
	const insert = `INSERT INTO idem_calls (id, owner, meta, claimed_at, sweep_at, expires_at) `
	switch family {
	case PostgreSQL:
		d.quote = `"`
		// If another transaction has claimed the id, the advisory lock says so at once.
		// The insert alone would wait for that transaction, and hold a connection meanwhile.
		d.claimSQL = insert + `SELECT $1::bytea, $2::bytea, $3::bytea, now, now + $4::bigint, now + $4::bigint FROM (SELECT ` + d.now +
			` AS now) AS clock WHERE pg_try_advisory_xact_lock($5::bigint) ON CONFLICT DO NOTHING`
	case MySQL:
		d.latest, d.blob = " LOCK IN SHARE MODE", "FROM_BASE64(?)"
		d.claimSQL = insert + `VALUES (` + strings.Repeat(d.blob+", ", 3) + d.now + `, claimed_at + ?, sweep_at)`
		d.open.SQL, d.stillOpen.SQL = "SAVEPOINT idem_0", "RELEASE SAVEPOINT idem_0"
	case SQLite:
		d.claimSQL = insert + `SELECT ?, ?, ?, now, now + keep, now + keep FROM (SELECT ` + d.now + ` AS now, ? AS keep) WHERE true ON CONFLICT DO NOTHING`
		// This takes the write lock. A transaction that reads first can fail at once at its first write, whatever its busy timeout.
		d.open.SQL = "DELETE FROM idem_sql_schema WHERE false"
	}
	d.completeSQL = d.bind(`UPDATE idem_calls SET result = `+d.blob+`, expires_at = `+d.now+` + ? WHERE id = `+d.blob+` AND owner = `+d.blob, nil, nil, nil, nil).SQL
	return d
}

// hiddenAttempts returns how often work may run if the database ends its transaction and the work does not return
// the error. The cause may be a conflict, which another run overcomes, or something that happens every time.
// The work runs only once where some of its writes may have been committed with no record to show it.
func (d *dialect) hiddenAttempts(first sqldriver.Statement) int {
	if d.family == SQLite || d.family == MySQL && first.SQL != d.claimSQL {
		return 1
	}
	return 5
}

// detect asks the server what it is. The name of the driver would not tell, because a driver may be wrapped or renamed.
func detect(ctx context.Context, pool sqldriver.Querier) (*dialect, error) {
	var version string
	_, err := pool.QueryRow(ctx, sqldriver.Statement{SQL: "SELECT version()"}, &version)
	switch {
	case err != nil && strings.Contains(err.Error(), "no such function"):
		return newDialect(SQLite), nil
	case err != nil:
		return nil, err
	case strings.HasPrefix(version, "PostgreSQL"):
		return newDialect(PostgreSQL), nil
	case version == "" || version[0] < '0' || version[0] > '9':
		return nil, fmt.Errorf("the database is %.60q, and not SQLite, PostgreSQL, MySQL or MariaDB", version)
	}
	d := newDialect(MySQL)
	d.mariaDB = strings.Contains(version, "MariaDB")
	return d, nil
}

// bind makes a statement of idem's own SQL, which has a ? for each value.
func (d *dialect) bind(sql string, args ...any) sqldriver.Statement {
	return sqldriver.Statement{SQL: d.kit.Bind(sql, args...).SQL, Args: args}
}

// bytes prepares a binary value. For MySQL it is encoded in base64, because the driver sends bytes as text,
// which the server may convert to another character set.
func (d *dialect) bytes(value []byte) []byte {
	if d.family == MySQL {
		return base64.StdEncoding.AppendEncode([]byte{}, value)
	}
	return value
}

func (d *dialect) claim(claim *idem.Claim, retention time.Duration) sqldriver.Statement {
	args := append(make([]any, 0, 5), d.bytes(claim.ID[:]), d.bytes(claim.Owner[:]), d.bytes(claim.Meta), retention.Milliseconds())
	if d.family == PostgreSQL {
		args = append(args, int64(binary.BigEndian.Uint64(claim.ID[:])))
	}
	return sqldriver.Statement{SQL: d.claimSQL, Args: args}
}

func (d *dialect) complete(claim *idem.Claim, result []byte, retention time.Duration) sqldriver.Statement {
	args := []any{d.bytes(result), retention.Milliseconds(), d.bytes(claim.ID[:]), d.bytes(claim.Owner[:])}
	return sqldriver.Statement{SQL: d.completeSQL, Args: args, MustChange: true}
}

func (d *dialect) deleteExpired(ids ...idem.ID) sqldriver.Statement {
	args := make([]any, len(ids))
	for i := range ids {
		args[i] = d.bytes(ids[i][:])
	}
	return d.bind(`DELETE FROM idem_calls WHERE id IN (`+sqlkit.Repeat(d.blob, ", ", len(ids))+`) AND expires_at <= `+d.now, args...)
}
