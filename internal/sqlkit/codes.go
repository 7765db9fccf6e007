package sqlkit

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Kind is what a database's error means.
type Kind int

// The kinds of error.
const (
	Other       Kind = iota
	Conflict         // with another transaction, as in a deadlock
	Aborted          // an earlier error has ended the transaction
	Duplicate        // of a unique key
	Violation        // of another constraint, a trigger's rule or a column's size
	LockTimeout      // also MySQL's time limit on a statement, with which idem bounds its wait for a lock
	Cancelled
	ReadOnly
	DiskFull
	NoTable
	Denied
)

// kindByCode has PostgreSQL's SQLSTATEs, which have five characters, and MySQL's error numbers, which have four.
var kindByCode = map[string]Kind{
	"40001": Conflict,    // serialization_failure
	"40P01": Conflict,    // deadlock_detected
	"25P02": Aborted,     // in_failed_sql_transaction
	"23505": Duplicate,   // unique_violation
	"23502": Violation,   // not_null_violation
	"23503": Violation,   // foreign_key_violation
	"23514": Violation,   // check_violation
	"23P01": Violation,   // exclusion_violation
	"P0001": Violation,   // raise_exception
	"55P03": LockTimeout, // lock_not_available
	"57014": Cancelled,   // query_canceled
	"25006": ReadOnly,    // read_only_sql_transaction
	"53100": DiskFull,    // disk_full
	"42P01": NoTable,     // undefined_table
	"42501": Denied,      // insufficient_privilege

	"1213":        Conflict,    // a deadlock
	"1020":        Conflict,    // the row has changed since the snapshot
	"1305":        Aborted,     // the savepoint no longer exists
	"1062":        Duplicate,   // a duplicate entry
	"1406":        Violation,   // a value is too long
	"1644":        Violation,   // a trigger's signal
	"3819":        Violation,   // a check, on MySQL
	"4025":        Violation,   // a check, on MariaDB
	mysqlLockWait: LockTimeout, // innodb_lock_wait_timeout
	"3572":        LockTimeout, // NOWAIT
	"3024":        LockTimeout, // MAX_EXECUTION_TIME, on MySQL
	"1969":        LockTimeout, // max_statement_time, on MariaDB
	"1290":        ReadOnly,    // the server's option
	"1792":        ReadOnly,    // the transaction
	"1836":        ReadOnly,    // the server's mode
	"1021":        DiskFull,    // the disk
	"1114":        DiskFull,    // the table
	"1146":        NoTable,     // the table does not exist
	"1142":        Denied,      // the command is denied to the user
	"1044":        Denied,      // the database is denied to the user
}

const mysqlLockWait = "1205"

// kindBySQLiteText goes by the message, because SQLite's drivers have no way in common to give the code.
var kindBySQLiteText = map[string]Kind{
	"database is locked":       Conflict,
	"database table is locked": Conflict,
	"no such savepoint":        Aborted,
	"no transaction is active": Aborted,
	"constraint failed":        Violation,
}

// KindOfCode takes a SQLSTATE of PostgreSQL's, or an error number of MySQL's.
func KindOfCode(code string) Kind { return kindByCode[code] }

// KindOf finds the error of any usual driver in err's chain. It knows a driver's error by its method SQLState or
// by the name of its type. So it links no driver, and never takes the application's own text for the database's.
func KindOf(err error) Kind {
	if err == nil {
		return Other
	}
	var postgres interface{ SQLState() string }
	if errors.As(err, &postgres) {
		return kindByCode[postgres.SQLState()]
	}
	return kindInTree(err)
}

var mysqlNumber = regexp.MustCompile(`^Error (\d{4})`)

func kindInTree(err error) Kind {
	text, typeName := err.Error(), fmt.Sprintf("%T", err)
	number := mysqlNumber.FindStringSubmatch(text)
	switch {
	case number != nil && strings.HasSuffix(typeName, "MySQLError"):
		return kindByCode[number[1]]
	case strings.Contains(typeName, "sqlite"):
		for part, kind := range kindBySQLiteText {
			if strings.Contains(text, part) {
				return kind
			}
		}
	case text == "commit unexpectedly resulted in rollback", strings.HasSuffix(text, "in a failed transaction"): // of pgx and lib/pq
		return Aborted
	}
	causes := []error{errors.Unwrap(err)}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		causes = joined.Unwrap()
	}
	for _, cause := range causes {
		if cause == nil {
			continue
		}
		if kind := kindInTree(cause); kind != Other {
			return kind
		}
	}
	return Other
}

// A store's [DB] wraps these errors around a failure that kept it from sending a statement.
var (
	ErrNoConnection = errors.New("no connection")
	ErrOverPacket   = errors.New("it is over the server's max_allowed_packet")
)

// Fault is what a failed statement means for a store. The zero Fault says that the statement may have been committed.
type Fault struct {
	// Why names a failure that certainly changed nothing, in words fit for a caller.
	Why string
	// Retry says that the statement lost to another transaction, and may be sent again.
	Retry bool
	// Duplicate says that a row with the key exists.
	Duplicate bool
	// TooLarge says that the server will never take a value of this size.
	TooLarge bool
	// Refused says that the server rolled the statement back, perhaps because of only one of its rows.
	Refused bool
	// NoTable says that the statement was refused because a table does not exist.
	NoTable bool
}

// Fault judges a store's error. code is the server's code for it, or empty if the server gave none.
func (d Dialect) Fault(err error, code string) Fault {
	kind := KindOfCode(code)
	switch {
	case errors.Is(err, ErrNoConnection):
		return Fault{Why: "no connection to it can be had"}
	case errors.Is(err, ErrOverPacket):
		return Fault{TooLarge: true}
	case kind == Conflict || code == mysqlLockWait:
		return Fault{Retry: true, Why: "it is too contended"}
	case kind == Duplicate:
		return Fault{Duplicate: true}
	case kind == ReadOnly:
		return Fault{Why: "it is read-only"}
	case kind == DiskFull:
		return Fault{Why: "its disk is full"}
	case d.rolledBack(code):
		return Fault{Why: "it refused the statement", Refused: true, NoTable: kind == NoTable}
	}
	return Fault{}
}

// rolledBack reports whether an error with this code proves that the statement took no effect.
func (d Dialect) rolledBack(code string) bool {
	if d == PostgreSQL {
		// Class 08 is how a pooler reports that it has lost the server, and 40003 is statement_completion_unknown.
		return code != "" && !strings.HasPrefix(code, "08") && code != "40003"
	}
	// Any other error of MySQL's may come from a connection that was killed, or from the commit itself.
	kind := KindOfCode(code)
	return kind == NoTable || kind == Denied || kind == Violation
}
