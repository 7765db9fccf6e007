package pgstore

import (
	"errors"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/sqlkit"
)

// Times are Unix milliseconds, so no time zone can touch them. The columns of
// fixed size come first, which saves padding.
var schema = sqlkit.Schema{Dialect: sqlkit.PostgreSQL, VersionTable: "idem_schema", AdvisoryLock: migrationLock, Steps: [][]string{{
	`CREATE TABLE IF NOT EXISTS idem_schema (version integer PRIMARY KEY)`,
	`CREATE TABLE IF NOT EXISTS idem_records (
	claimed_at   bigint   NOT NULL,
	lease_until  bigint   NOT NULL,
	expires_at   bigint   NOT NULL,
	barred_until bigint   NOT NULL DEFAULT 0,
	version      integer  NOT NULL DEFAULT 0,
	state        smallint NOT NULL,
	id           bytea    PRIMARY KEY,
	owner        bytea    NOT NULL,
	meta         bytea    NOT NULL,
	bars         bytea,
	result       bytea
) WITH (autovacuum_vacuum_scale_factor = 0.05)`,
	`CREATE INDEX IF NOT EXISTS idem_records_by_expiry ON idem_records (state, expires_at)`,
	`INSERT INTO idem_schema VALUES (1) ON CONFLICT DO NOTHING`,
}}}

// migrationLock is "idem" in ASCII.
const migrationLock = 0x6964656D

// statements implements [sqlkit.Statements] and [sqlkit.LockStatements].
type statements struct{ sqlkit.Dialect }

var postgres = statements{sqlkit.PostgreSQL}

const now = sqlkit.PostgresNow

// A batch of one takes the plain form of each statement, which is quicker.

func (statements) OneOf(ids []idem.ID) (string, []any) {
	if len(ids) == 1 {
		return `id = ?`, []any{ids[0][:]}
	}
	list := make([][]byte, len(ids))
	for i := range ids {
		list[i] = ids[i][:]
	}
	return `id = ANY (?::bytea[])`, []any{list}
}

const (
	insertInto = `INSERT INTO idem_records (id, owner, meta, state, claimed_at, lease_until, expires_at) `
	insertOne  = insertInto + `VALUES ($1::bytea, $2::bytea, $3::bytea, 1, ` + now + `, ` + now + ` + $4::bigint, ` + now + ` + $5::bigint) ON CONFLICT (id) DO NOTHING`
	// As a subquery, the time is worked out once.
	nowOnce    = `(SELECT ` + now + `)`
	insertMany = insertInto + `SELECT id, owner, meta, 1, ` + nowOnce + `, ` + nowOnce + ` + lease, ` + nowOnce + ` + life
		FROM unnest($1::bytea[], $2::bytea[], $3::bytea[], $4::bigint[], $5::bigint[]) AS c (id, owner, meta, lease, life) ON CONFLICT (id) DO NOTHING`
)

func (statements) Insert(claims []*idem.Claim) sqlkit.Statement {
	n := len(claims)
	blobs, times := make([][]byte, 3*n), make([]int64, 2*n)
	for i, claim := range claims {
		blobs[i], blobs[n+i], blobs[2*n+i] = claim.ID[:], claim.Owner[:], claim.Meta
		if claim.Meta == nil {
			blobs[2*n+i] = []byte{} // nil would be NULL
		}
		times[i], times[n+i] = claim.For.Milliseconds(), claim.For.Milliseconds()+claim.Keep.Milliseconds()
	}
	if n == 1 {
		return sqlkit.Statement{SQL: insertOne, Args: []any{blobs[0], blobs[1], blobs[2], times[0], times[1]}}
	}
	return sqlkit.Statement{SQL: insertMany, Args: []any{blobs[:n], blobs[n : 2*n], blobs[2*n:], times[:n], times[n:]}, ByIndex: true}
}

func (statements) Update(change sqlkit.Change, targets []*sqlkit.Target) sqlkit.Statement {
	const set = `UPDATE idem_records r SET state = $1::smallint, lease_until = ` + now + ` + $2::bigint,
		expires_at = ` + now + ` + $3::bigint, version = version + 1, `
	n, lease := len(targets), change.Lease.Milliseconds()
	args := append(make([]any, 0, 6), int64(change.State), lease, lease+change.Keep.Milliseconds())
	if n == 1 {
		return sqlkit.Statement{
			SQL:  set + `result = $6::bytea WHERE r.id = $4::bytea AND r.owner = $5::bytea AND ` + change.Condition(now),
			Args: append(args, targets[0].ID[:], targets[0].Owner[:], targets[0].Result),
		}
	}
	blobs := make([][]byte, 3*n)
	for i, target := range targets {
		blobs[i], blobs[n+i], blobs[2*n+i] = target.ID[:], target.Owner[:], target.Result
	}
	return sqlkit.Statement{
		SQL: set + `result = u.result FROM unnest($4::bytea[], $5::bytea[], $6::bytea[]) AS u (id, owner, result)
			WHERE r.id = ANY ($4::bytea[]) AND r.id = u.id AND r.owner = u.owner AND ` + change.Condition(now),
		Args: append(args, blobs[:n], blobs[n:2*n], blobs[2*n:]), ByIndex: true,
	}
}

// code returns the SQLSTATE of an error that the server gave and survived. After a fatal one the statement may have been committed.
func code(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.SeverityUnlocalized != "FATAL" && refusal.SeverityUnlocalized != "PANIC" {
		return refusal.Code
	}
	return ""
}

func kindOf(err error) sqlkit.Kind { return sqlkit.KindOfCode(code(err)) }

func (s statements) Judge(err error) sqlkit.Fault { return s.Fault(err, code(err)) }

// LengthIsCostly is false, because PostgreSQL keeps the length of a large value beside the row.
func (statements) LengthIsCostly() bool { return false }
