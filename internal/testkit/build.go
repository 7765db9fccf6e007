package testkit

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Compile runs go build in dir, as a release is built. The linters and every test
// use these settings, so that a fresh machine compiles each package only once for them.
func Compile(ctx context.Context, dir, output string, args ...string) error {
	cmd := exec.CommandContext(ctx, "go", append([]string{"build", "-trimpath", "-buildvcs=false", "-o", output}, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	if printed, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build in %s: %w\n%s", dir, err, printed)
	}
	return nil
}

// Build compiles the program in a directory, and returns its path.
func Build(t *testing.T, dir string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), filepath.Base(dir))
	if err := Compile(t.Context(), dir, program); err != nil {
		t.Fatal(err)
	}
	return program
}
