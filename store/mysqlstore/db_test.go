package mysqlstore

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/go-sql-driver/mysql"
)

func TestValuesAreInlinedAsNumbersAndHexadecimalOnly(t *testing.T) {
	large := bytes.Repeat([]byte{0xFF}, maxInline+1)
	text, bound, size := inline(mySQL.Bind(`SELECT ?, ?, ?, ? FROM t`, int64(-7), []byte(`'?\`), large, []byte(nil)))
	if want := `SELECT -7, x'273f5c', FROM_BASE64(?), x'' FROM t`; text != want {
		t.Errorf("the statement is %q, want %q", text, want)
	}
	encoded := base64.StdEncoding.EncodeToString(large)
	if fmt.Sprintf("%s", bound) != "["+encoded+"]" || size != len(text)+len(encoded) {
		t.Errorf("%d values are bound, and the size is %d", len(bound), size)
	}
}

// A failure that is wrongly taken to have changed nothing would tell a caller that a stored claim does not exist.
func TestOnlyACertainFailureIsSaidToHaveChangedNothing(t *testing.T) {
	for name, test := range map[string]struct {
		err     error
		certain bool
	}{
		"a deadlock":                 {&mysql.MySQLError{Number: 1213}, true},
		"a lock timeout":             {&mysql.MySQLError{Number: 1205}, true},
		"a missing table":            {&mysql.MySQLError{Number: 1146}, true},
		"a lost reply":               {mysql.ErrInvalidConn, false},
		"an error during the commit": {&mysql.MySQLError{Number: 1180}, false},
		"a killed connection":        {&mysql.MySQLError{Number: 1927}, false},
		"a statement's time limit":   {&mysql.MySQLError{Number: 1969}, false},
	} {
		if fault := mySQL.Judge(test.err); (fault.Why != "") != test.certain {
			t.Errorf("%s is judged as %+v", name, fault)
		}
	}
}
