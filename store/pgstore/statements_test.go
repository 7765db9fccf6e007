package pgstore

import (
	"fmt"
	"io"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/idem/idem/internal/sqlkit"
)

// A failure that is wrongly taken to have changed nothing would tell a caller that a stored claim does not exist.
func TestOnlyACertainFailureIsSaidToHaveChangedNothing(t *testing.T) {
	refusal := func(severity, code string) error {
		return fmt.Errorf("exec: %w", &pgconn.PgError{SeverityUnlocalized: severity, Code: code})
	}
	for name, test := range map[string]struct {
		err     error
		certain bool
	}{
		"no connection":                 {sqlkit.ErrNoConnection, true},
		"a deadlock":                    {refusal("ERROR", "40P01"), true},
		"a read-only server":            {refusal("ERROR", "25006"), true},
		"a check":                       {refusal("ERROR", "23514"), true},
		"a lost reply":                  {io.ErrUnexpectedEOF, false},
		"a server that shuts down":      {refusal("FATAL", "57P01"), false},
		"a full disk under the log":     {refusal("PANIC", "53100"), false},
		"a pooler that lost its server": {refusal("ERROR", "08P01"), false},
		"an unknown completion":         {refusal("ERROR", "40003"), false},
	} {
		if fault := postgres.Judge(test.err); (fault.Why != "") != test.certain {
			t.Errorf("%s is judged as %+v", name, fault)
		}
	}
}
