package testkit

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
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

// Command is the idem command, for the tests of one package. It is built when the first of them needs it.
type Command struct {
	once sync.Once
	dir  string
}

// Path returns where the built command is.
func (c *Command) Path() string {
	c.once.Do(func() {
		c.dir = Must(os.MkdirTemp("", "idem-bin-"))
		Check(Compile(context.Background(), ".", c.dir, "github.com/idem/idem/cmd/idem"))
	})
	return filepath.Join(c.dir, "idem")
}

// New prepares a run of the command. It gets none of the test's variables, and keeps its state out of the home directory.
func (c *Command) New(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Path(), args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "XDG_STATE_HOME=" + filepath.Join(c.dir, "state")}
	return cmd
}

// Remove deletes the built command. TestMain calls it after the tests.
func (c *Command) Remove() { Check(os.RemoveAll(c.dir)) }
