package idemsql

import (
	"errors"
	"regexp"
	"strings"

	"github.com/idem/idem/internal/sqldriver"
)

// IsConflict reports whether a transaction failed because of another, as in a deadlock or a
// serialization failure, so that it may succeed if it is run again from its start.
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

// Codes are read from the text, so that no driver is linked and an error may have been wrapped with %v.
var codeInText = regexp.MustCompile(`SQLSTATE (\w{5})|\bError (\d{4})\b`)

var kindByCode = map[string]faultKind{
	"40001": conflict, "40P01": conflict, "25P02": aborted, "23505": duplicate, "55P03": lockTimeout, "57014": cancelled,
	"23502": violation, "23503": violation, "23514": violation, "23P01": violation, "P0001": violation,

	"1213": conflict, "1020": conflict, "1305": aborted, "1062": duplicate,
	"1205": lockTimeout, "3572": lockTimeout, "3024": lockTimeout, "1969": lockTimeout,
}

var kindByText = map[string]faultKind{
	"database is locked": conflict, "database table is locked": conflict, "SQLITE_BUSY": conflict,
	"no such savepoint": aborted, "no transaction is active": aborted, "constraint failed": violation,
	"resulted in rollback": aborted, "in a failed transaction": aborted, // of pgx and lib/pq
}

func kindOf(err error) faultKind {
	var postgres interface{ SQLState() string }
	switch {
	case err == nil:
		return other
	case errors.Is(err, errHidden), errors.Is(err, sqldriver.ErrUnchanged):
		return aborted
	case errors.Is(err, errWaitOver):
		return lockTimeout
	case errors.As(err, &postgres):
		return kindByCode[postgres.SQLState()]
	}
	text := err.Error()
	if found := codeInText.FindStringSubmatch(text); found != nil {
		return kindByCode[found[1]+found[2]]
	}
	for part, kind := range kindByText {
		if strings.Contains(text, part) {
			return kind
		}
	}
	return other
}
