package idemsql

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/idem/idem/internal/sqldriver"
)

// IsConflict reports whether a transaction failed because of another, as in a deadlock or a
// serialization failure, so that it may succeed if it is run again from its start. The
// driver's error must be in its chain: wrap it with %w.
func IsConflict(err error) bool { return kindOf(err) == conflict }

var (
	errHidden   = errors.New("the database had ended the transaction over an error that the work did not return")
	errWaitOver = errors.New("the wait is over")
)

type faultKind int

const (
	other faultKind = iota
	conflict
	aborted // by an earlier error
	duplicate
	violation // of another constraint
	lockTimeout
	cancelled
)

var kindByCode = map[string]faultKind{
	"40001": conflict, "40P01": conflict, "25P02": aborted, "23505": duplicate, "55P03": lockTimeout, "57014": cancelled,
	"23502": violation, "23503": violation, "23514": violation, "23P01": violation, "P0001": violation,

	"1213": conflict, "1020": conflict, "1305": aborted, "1062": duplicate,
	"1205": lockTimeout, "3572": lockTimeout, "3024": lockTimeout, "1969": lockTimeout,
}

var kindBySQLiteText = map[string]faultKind{
	"database is locked": conflict, "database table is locked": conflict,
	"no such savepoint": aborted, "no transaction is active": aborted, "constraint failed": violation,
}

var mysqlCode = regexp.MustCompile(`^Error (\d{4})`)

// kindOf knows the drivers' errors by the names of their types, so that it links none of them,
// and takes no text from the application or its users for the database's.
func kindOf(err error) faultKind {
	if err == nil {
		return other
	}
	var postgres interface{ SQLState() string }
	switch {
	case errors.Is(err, errHidden), errors.Is(err, sqldriver.ErrUnchanged):
		return aborted
	case errors.Is(err, errWaitOver):
		return lockTimeout
	case errors.As(err, &postgres):
		return kindByCode[postgres.SQLState()]
	}
	return kindInTree(err)
}

func kindInTree(err error) faultKind {
	text, typeName := err.Error(), fmt.Sprintf("%T", err)
	switch code := mysqlCode.FindStringSubmatch(text); {
	case code != nil && strings.HasSuffix(typeName, "MySQLError"):
		return kindByCode[code[1]]
	case strings.Contains(typeName, "sqlite"):
		for part, kind := range kindBySQLiteText {
			if strings.Contains(text, part) {
				return kind
			}
		}
	case text == "commit unexpectedly resulted in rollback", strings.HasSuffix(text, "in a failed transaction"): // of pgx and lib/pq
		return aborted
	}
	causes := []error{errors.Unwrap(err)}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		causes = joined.Unwrap()
	}
	for _, cause := range causes {
		if cause != nil {
			if kind := kindInTree(cause); kind != other {
				return kind
			}
		}
	}
	return other
}
