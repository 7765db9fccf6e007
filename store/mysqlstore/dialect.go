package mysqlstore

import (
	"errors"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/sqlstore"
)

// Ids are binary, so no collation folds or pads them. Times are Unix milliseconds,
// so no time zone can touch them. Each statement commits by itself, and can be run again.
var schema = sqlstore.Schema{{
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
}}

type dialect struct{}

const now = sqlstore.MySQLNow

func (dialect) Now() string { return now }

func (dialect) Bind(sql string, args ...any) sqlstore.Statement {
	return sqlstore.Statement{SQL: sql, Args: args}
}

func repeat(item, separator string, n int) string {
	return strings.Repeat(item+separator, n-1) + item
}

func (dialect) OneOf(ids []idem.ID) (string, []any) {
	args := make([]any, len(ids))
	for i := range ids {
		args[i] = ids[i][:]
	}
	return `id IN (` + repeat("?", ",", len(ids)) + `)`, args
}

// Insert does not use IGNORE, which would also turn other errors into damaged rows.
func (dialect) Insert(claims []*idem.Claim) sqlstore.Statement {
	args := make([]any, 0, 5*len(claims))
	for _, claim := range claims {
		args = append(args, claim.ID[:], claim.Owner[:], claim.Meta, claim.For.Milliseconds(), claim.Keep.Milliseconds())
	}
	return sqlstore.Statement{Args: args, SQL: `INSERT INTO idem_records (id, owner, meta, state, claimed_at, lease_until, expires_at) VALUES ` +
		repeat(`(?,?,?,1,`+now+`,claimed_at+?,lease_until+?)`, ",", len(claims))}
}

func (dialect) Update(change sqlstore.Change, targets []*sqlstore.Target) sqlstore.Statement {
	n, lease := len(targets), change.Lease.Milliseconds()
	args := append(make([]any, 0, 3+4*n), int64(change.State), lease, lease+change.Keep.Milliseconds())
	result, selection := `?`, `id = ? AND owner = ?`
	if n == 1 {
		args = append(args, targets[0].Result, targets[0].ID[:], targets[0].Owner[:])
	} else {
		// A row's place among the ids says which result is its own.
		ids := repeat("?", ",", n)
		for _, target := range targets {
			args = append(args, target.ID[:])
		}
		for _, target := range targets {
			args = append(args, target.Result)
		}
		for _, target := range targets {
			args = append(args, target.ID[:], target.Owner[:])
		}
		result, selection = `ELT(FIELD(id,`+ids+`),`+ids+`)`, repeat(`id=? AND owner=?`, " OR ", n)
	}
	return sqlstore.Statement{Args: args, SQL: `UPDATE idem_records r FORCE INDEX (PRIMARY) SET state = ?, lease_until = ` + now + ` + ?, expires_at = ` + now +
		` + ?, version = version + 1, result = ` + result + ` WHERE (` + selection + `) AND ` + change.Condition(now)}
}

func number(err error) uint16 {
	if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return refusal.Number
	}
	return 0
}

const (
	noSuchTable   = 1146
	commandDenied = 1142
)

func isReadOnly(err error) bool {
	n := number(err)
	return n == 1290 || n == 1792 || n == 1836
}

func (dialect) Judge(err error) sqlstore.Fault {
	switch {
	case errors.Is(err, errNoConnection):
		return sqlstore.Fault{Why: "no connection to it can be had"}
	case errors.Is(err, errTooLarge):
		return sqlstore.Fault{TooLarge: true}
	case isReadOnly(err):
		return sqlstore.Fault{Why: "it is read-only"}
	}
	switch number(err) {
	case 1213, 1205, 1020: // a deadlock, a lock timeout, a row that changed since the snapshot
		return sqlstore.Fault{Retry: true, Why: "it is too contended"}
	case 1062:
		return sqlstore.Fault{Duplicate: true}
	case 1021, 1114:
		return sqlstore.Fault{Why: "its disk is full"}
	case noSuchTable, commandDenied, 1406, 1644, 3819, 4025: // also a value that is too long, a trigger's signal, and checks
		return sqlstore.Fault{Why: "it refused the statement", Refused: true, NoTable: number(err) == noSuchTable}
	}
	return sqlstore.Fault{} // such as a connection that was killed, or an error during the commit
}
