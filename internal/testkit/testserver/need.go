//go:build unix

package testserver

import (
	"errors"
	"fmt"
	"os"
	"testing"
)

// Need takes the error of starting a server. It skips the test on a machine that lacks the server, and fails it in CI.
func Need(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, ErrMissing) && os.Getenv("CI") == "" {
		fmt.Fprintf(os.Stderr, "SKIPPED %s: %v\n", t.Name(), err)
		t.SkipNow()
	} else if err != nil {
		t.Fatal(err)
	}
}
