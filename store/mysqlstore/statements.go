package mysqlstore

import (
	"errors"
	"strconv"

	"github.com/go-sql-driver/mysql"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/sqlkit"
)

// Ids are binary, so no collation folds or pads them. Times are Unix milliseconds,
// so no time zone can touch them. Each statement commits by itself, and can be run again.
var schema = sqlkit.Schema{Dialect: sqlkit.MySQL, VersionTable: "idem_schema", Steps: [][]string{{
	`CREATE TABLE IF NOT EXISTS idem_schema (version INT NOT NULL PRIMARY KEY) ENGINE = InnoDB`,
	`CREATE TABLE IF NOT EXISTS idem_records (
	id           VARBINARY(32) NOT NULL PRIMARY KEY,
	state        TINYINT       NOT NULL,
	owner        VARBINARY(16) NOT NULL,
	version      INT           NOT NULL DEFAULT 0,
	claimed_at   BIGINT        NOT NULL,
	lease_until  BIGINT        NOT NULL,
	expires_at   BIGINT        NOT NULL,
	barred_until BIGINT        NOT NULL DEFAULT 0,
	bars         LONGBLOB,
	meta         LONGBLOB      NOT NULL,
	result       LONGBLOB,
	INDEX idem_records_by_expiry (state, expires_at)
) ENGINE = InnoDB`,
	`INSERT INTO idem_schema VALUES (1) ON DUPLICATE KEY UPDATE version = version`,
}}}

// statements implements [sqlkit.Statements] and [sqlkit.LockStatements].
type statements struct{ sqlkit.Dialect }

var mySQL = statements{sqlkit.MySQL}

const now = sqlkit.MySQLNow

func (statements) OneOf(ids []idem.ID) (string, []any) {
	args := make([]any, len(ids))
	for i := range ids {
		args[i] = ids[i][:]
	}
	return `id IN (` + sqlkit.Repeat("?", ",", len(ids)) + `)`, args
}

// Insert does not use IGNORE, which would also turn other errors into damaged rows.
func (statements) Insert(claims []*idem.Claim) sqlkit.Statement {
	args := make([]any, 0, 5*len(claims))
	for _, claim := range claims {
		args = append(args, claim.ID[:], claim.Owner[:], claim.Meta, claim.For.Milliseconds(), claim.Keep.Milliseconds())
	}
	return sqlkit.Statement{Args: args, SQL: `INSERT INTO idem_records (id, owner, meta, state, claimed_at, lease_until, expires_at) VALUES ` +
		sqlkit.Repeat(`(?,?,?,1,`+now+`,claimed_at+?,lease_until+?)`, ",", len(claims))}
}

func (statements) Update(change sqlkit.Change, targets []*sqlkit.Target) sqlkit.Statement {
	n, lease := len(targets), change.Lease.Milliseconds()
	args := append(make([]any, 0, 3+4*n), int64(change.State), lease, lease+change.Keep.Milliseconds())
	result, selection := `?`, `id = ? AND owner = ?`
	if n == 1 {
		args = append(args, targets[0].Result, targets[0].ID[:], targets[0].Owner[:])
	} else {
		// A row's place among the ids says which result is its own.
		ids := sqlkit.Repeat("?", ",", n)
		for _, target := range targets {
			args = append(args, target.ID[:])
		}
		for _, target := range targets {
			args = append(args, target.Result)
		}
		for _, target := range targets {
			args = append(args, target.ID[:], target.Owner[:])
		}
		result, selection = `ELT(FIELD(id,`+ids+`),`+ids+`)`, sqlkit.Repeat(`id=? AND owner=?`, " OR ", n)
	}
	return sqlkit.Statement{Args: args, SQL: `UPDATE idem_records r FORCE INDEX (PRIMARY) SET state = ?, lease_until = ` + now + ` + ?, expires_at = ` + now +
		` + ?, version = version + 1, result = ` + result + ` WHERE (` + selection + `) AND ` + change.Condition(now)}
}

// code returns the number of an error that the server gave, or else nothing.
func code(err error) string {
	if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return strconv.Itoa(int(refusal.Number))
	}
	return ""
}

func kindOf(err error) sqlkit.Kind { return sqlkit.KindOfCode(code(err)) }

func (s statements) Judge(err error) sqlkit.Fault { return s.Fault(err, code(err)) }

// LengthIsCostly is true, because InnoDB fetches the whole blob before the server measures it.
func (statements) LengthIsCostly() bool { return true }
