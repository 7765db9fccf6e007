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

// dialect is what differs between the families.
type dialect struct {
	family  Family
	kit     sqlkit.Dialect
	mariaDB bool
	quote   string
	now     string
	// blob is the placeholder for a value from bytes.
	blob string
	// latest makes a SELECT see what is committed, and not the transaction's snapshot, where it can.
	latest string
	// open goes with the BEGIN, and stillOpen with the COMMIT, of a transaction that has no record.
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
		// The lock tells of a rival at once, where the insert would hold a connection until that has ended.
		d.claimSQL = insert + `SELECT $1::bytea, $2::bytea, $3::bytea, now, now + $4::bigint, now + $4::bigint FROM (SELECT ` + d.now +
			` AS now) AS clock WHERE pg_try_advisory_xact_lock($5::bigint) ON CONFLICT DO NOTHING`
	case MySQL:
		d.latest, d.blob = " LOCK IN SHARE MODE", "FROM_BASE64(?)"
		d.claimSQL = insert + `VALUES (` + strings.Repeat(d.blob+", ", 3) + d.now + `, claimed_at + ?, sweep_at)`
		d.open.SQL, d.stillOpen.SQL = "SAVEPOINT idem_0", "RELEASE SAVEPOINT idem_0"
	case SQLite:
		d.claimSQL = insert + `SELECT ?, ?, ?, now, now + keep, now + keep FROM (SELECT ` + d.now + ` AS now, ? AS keep) WHERE true ON CONFLICT DO NOTHING`
		// A transaction that reads before it writes can fail at once, however long it would wait.
		d.open.SQL = "DELETE FROM idem_sql_schema WHERE false"
	}
	d.completeSQL = d.bind(`UPDATE idem_calls SET result = `+d.blob+`, expires_at = `+d.now+` + ? WHERE id = `+d.blob+` AND owner = `+d.blob, nil, nil, nil, nil).SQL
	return d
}

// hiddenAttempts bounds the runs of work that has lost its transaction and not said why: that may be a conflict,
// or happen every time. One run is all where its writes may have committed, and no record would show that.
func (d *dialect) hiddenAttempts(first sqldriver.Statement) int {
	if d.family == SQLite || d.family == MySQL && first.SQL != d.claimSQL {
		return 1
	}
	return 5
}

// detect asks the server, since a driver may be wrapped or have any name.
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

// bind takes SQL of idem's own, with a ? for each value.
func (d *dialect) bind(sql string, args ...any) sqldriver.Statement {
	return sqldriver.Statement{SQL: d.kit.Bind(sql, args...).SQL, Args: args}
}

// bytes keeps a value from MySQL's conversion between character sets, since its driver sends bytes as text.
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
