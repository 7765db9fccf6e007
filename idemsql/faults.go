package idemsql

import (
	"errors"

	"github.com/idem/idem/idemsql/sqldriver"
	"github.com/idem/idem/internal/sqlkit"
)

// IsConflict reports whether a transaction failed because of another one, as in a deadlock or a
// serialization failure. Such a transaction may succeed if it is run again from its start.
// The driver's error must be in err's chain, so wrap it with %w.
func IsConflict(err error) bool { return kindOf(err) == sqlkit.Conflict }

var (
	errHidden   = errors.New("the database had ended the transaction over an error that the work did not return")
	errWaitOver = errors.New("the wait is over")
)

// kindOf says what an error of the database, or one of this package's own, means.
func kindOf(err error) sqlkit.Kind {
	switch {
	case errors.Is(err, errHidden), errors.Is(err, sqldriver.ErrUnchanged):
		return sqlkit.Aborted
	case errors.Is(err, errWaitOver):
		return sqlkit.LockTimeout
	}
	return sqlkit.KindOf(err)
}
