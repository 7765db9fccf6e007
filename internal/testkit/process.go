package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"testing"
)

// Need skips the test on a machine that lacks a program, and fails it in CI.
func Need(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") != "" {
		t.Fatal(err)
	} else if err != nil {
		fmt.Fprintf(os.Stderr, "SKIPPED %s: %v\n", t.Name(), err)
		t.SkipNow()
	}
}

// Process is a running server.
type Process struct {
	Cmd  *exec.Cmd
	URL  string
	Logs Log
	Wait func() error
}

var listening = regexp.MustCompile(`listening.*?(http://[0-9.:]+)["\n]`)

// Launch starts a program that logs where it listens, and ends it with the test.
func Launch(t *testing.T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, Wait: sync.OnceValue(cmd.Wait)}
	cmd.Stderr = &p.Logs
	Check(cmd.Start())
	t.Cleanup(p.Kill)
	Eventually(t, "the server to listen", func() bool { return listening.MatchString(p.Logs.String()) || p.Logs.Has("idem: ") })
	found := listening.FindStringSubmatch(p.Logs.String())
	if found == nil {
		t.Fatalf("it did not start: %s", &p.Logs)
	}
	p.URL = found[1]
	return p
}

// Kill ends the process at once.
func (p *Process) Kill() {
	// These fail for a process that has ended, and for one that was killed.
	_ = p.Cmd.Process.Kill()
	_ = p.Wait()
}
