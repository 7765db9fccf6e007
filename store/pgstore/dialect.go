package pgstore

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/sqlstore"
)

// Times are Unix milliseconds, so no time zone can touch them. The columns of
// fixed size come first, which saves padding.
var schema = sqlstore.Schema{{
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
}}

type dialect struct{}

const now = sqlstore.PostgresNow

func (dialect) Now() string { return now }

func (dialect) Bind(sql string, args ...any) sqlstore.Statement {
	return sqlstore.Statement{SQL: sqlstore.Numbered(sql, len(args)), Args: args}
}

// A batch of one takes the plain form of each statement, which is quicker.

func (dialect) OneOf(ids []idem.ID) (string, []any) {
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

func (dialect) Insert(claims []*idem.Claim) sqlstore.Statement {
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
		return sqlstore.Statement{SQL: insertOne, Args: []any{blobs[0], blobs[1], blobs[2], times[0], times[1]}}
	}
	return sqlstore.Statement{SQL: insertMany, Args: []any{blobs[:n], blobs[n : 2*n], blobs[2*n:], times[:n], times[n:]}, ByIndex: true}
}

func (dialect) Update(change sqlstore.Change, targets []*sqlstore.Target) sqlstore.Statement {
	const set = `UPDATE idem_records r SET state = $1::smallint, lease_until = ` + now + ` + $2::bigint,
		expires_at = ` + now + ` + $3::bigint, version = version + 1, `
	n, lease := len(targets), change.Lease.Milliseconds()
	args := append(make([]any, 0, 6), int64(change.State), lease, lease+change.Keep.Milliseconds())
	if n == 1 {
		return sqlstore.Statement{
			SQL:  set + `result = $6::bytea WHERE r.id = $4::bytea AND r.owner = $5::bytea AND ` + change.Condition(now),
			Args: append(args, targets[0].ID[:], targets[0].Owner[:], targets[0].Result),
		}
	}
	blobs := make([][]byte, 3*n)
	for i, target := range targets {
		blobs[i], blobs[n+i], blobs[2*n+i] = target.ID[:], target.Owner[:], target.Result
	}
	return sqlstore.Statement{
		SQL: set + `result = u.result FROM unnest($4::bytea[], $5::bytea[], $6::bytea[]) AS u (id, owner, result)
			WHERE r.id = ANY ($4::bytea[]) AND r.id = u.id AND r.owner = u.owner AND ` + change.Condition(now),
		Args: append(args, blobs[:n], blobs[n:2*n], blobs[2*n:]), ByIndex: true,
	}
}

const (
	readOnly     = "25006"
	notPermitted = "42501"
)

func code(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.SeverityUnlocalized != "FATAL" && refusal.SeverityUnlocalized != "PANIC" {
		return refusal.Code
	}
	return ""
}

func (dialect) Judge(err error) sqlstore.Fault {
	if errors.Is(err, errNoConnection) {
		return sqlstore.Fault{Why: "no connection to it can be had"}
	}
	switch code := code(err); {
	case code == "40001" || code == "40P01":
		return sqlstore.Fault{Retry: true, Why: "it is too contended"}
	case code == "23505":
		return sqlstore.Fault{Duplicate: true}
	case code == readOnly:
		return sqlstore.Fault{Why: "it is read-only"}
	case code == "53100":
		return sqlstore.Fault{Why: "its disk is full"}
	// A pooler reports a lost server in class 08, and the statement may have been committed.
	case code == "" || strings.HasPrefix(code, "08") || code == "40003":
		return sqlstore.Fault{}
	}
	return sqlstore.Fault{Why: "it refused the statement", Refused: true, NoTable: code(err) == "42P01"}
}
