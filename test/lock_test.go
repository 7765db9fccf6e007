//go:build unix

package integration_test

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

// job is a run of idem lock, on a SQLite file in its directory unless its flags name another store.
type job struct {
	*testing.T
	cmd    *exec.Cmd
	output testkit.Log
}

func startJob(t *testing.T, dir, script string, flags ...string) *job {
	t.Helper()
	args := append(append([]string{"lock", "job", "--store", "sqlite:locks.db"}, flags...), "--", "sh", "-c", script)
	j := &job{T: t, cmd: command(t.Context(), dir, filepath.Join(bin, "idem"), args...)}
	j.cmd.Stdin, j.cmd.Stdout, j.cmd.Stderr = strings.NewReader("input\n"), &j.output, &j.output
	testkit.Check(j.cmd.Start())
	return j
}

func (j *job) await(text string) *job {
	j.Helper()
	testkit.Eventually(j, text, func() bool { return j.output.Has(text) })
	return j
}

// wantStatus returns only once every process that has the job's output has ended.
func (j *job) wantStatus(want int) string {
	j.Helper()
	if err := j.cmd.Wait(); j.cmd.ProcessState.ExitCode() != want {
		j.Fatalf("got %v, want status %d: %s", err, want, &j.output)
	}
	return j.output.String()
}

func (j *job) signal(s syscall.Signal) { testkit.Check(j.cmd.Process.Signal(s)) }

func TestLockPassesOnStatusStreamsAndARisingToken(t *testing.T) {
	dir, last := t.TempDir(), int64(0)
	for script, status := range map[string]int{"exit 0": 0, "exit 3": 3, "kill -9 $$": 137} {
		printed := strings.Fields(startJob(t, dir, "cat; echo $IDEM_FENCING_TOKEN >&2; "+script).wantStatus(status))
		token, _ := strconv.ParseInt(printed[len(printed)-1], 10, 64)
		if len(printed) != 2 || printed[0] != "input" || token <= last {
			t.Errorf("after token %d it printed %q", last, printed)
		}
		last = token
	}
}

func TestLockRefusesAndRunsNothing(t *testing.T) {
	dir, down := t.TempDir(), "redis://app:hunter2@"+testserver.FreeAddress()
	for _, test := range []struct {
		status     int
		args, text string
	}{
		{2, "job --store sqlite:locks.db touch ran", "then --"},
		{2, "job --store sqlite:locks.db --", "then --"},
		{2, " --store sqlite:locks.db -- touch ran", "name is empty"},
		{2, "job -- touch ran", "no store is set"},
		{2, "job --store sqlite:locks.db --lease 1ms -- touch ran", "from 100ms"},
		{2, "job --store sqlite:locks.db --wait soon -- touch ran", "not a duration"},
		{2, "job --store sqlite:locks.db --hold soon -- touch ran", "not a duration"},
		{2, "job --store sqlite:locks.db --hold 400d -- touch ran", "to a year"},
		{1, "job --store " + down + " -- touch ran", "connection refused"},
		{127, "job --store sqlite:locks.db -- ./missing", "no such file"},
		{126, "job --store sqlite:locks.db -- ./locks.db", "permission denied"},
	} {
		cmd := command(t.Context(), dir, filepath.Join(bin, "idem"), strings.Split("lock "+test.args, " ")...)
		printed, _ := cmd.CombinedOutput()
		if _, err := os.Stat(filepath.Join(dir, "ran")); err == nil || cmd.ProcessState.ExitCode() != test.status || !strings.Contains(string(printed), test.text) || strings.Contains(string(printed), "hunter2") {
			t.Errorf("%s gave %v: %s", test.args, cmd.ProcessState, printed)
		}
	}
}

// waitsAtTheStore returns once a second process is in the lock's queue.
func waitsAtTheStore(t *testing.T, server *testserver.Server) {
	t.Helper()
	const longest = `local n = 0; for _, key in ipairs(redis.call('KEYS', 'idem:lock:*')) do n = math.max(n, redis.call('STRLEN', key)) end; return tostring(n > 40)`
	testkit.Eventually(t, "the waiter", func() bool { return server.Says("true", "EVAL", longest, "0")(t.Context()) == nil })
}

func startRedis(t *testing.T) (*testserver.Server, string) {
	t.Helper()
	server, err := testserver.Redis("redis-server")
	testserver.Need(t, err)
	t.Cleanup(server.Stop)
	return server, "--store=redis://" + server.Address
}

func TestSignalStopsTheCommandBeforeTheLockIsFreed(t *testing.T) {
	dir := t.TempDir()
	server, store := startRedis(t)
	// The shell ends at once, and its child only when it is let.
	const script = `sh -c 'trap "echo stopping; until [ -e proceed ]; do sleep 0.01; done; touch stopped; exit" TERM; echo ready; while :; do sleep 0.01; done' & wait`
	holder := startJob(t, dir, script, store).await("ready")
	startJob(t, dir, "touch ran", store).wantStatus(75)

	impatient := startJob(t, dir, "touch ran", store, "--wait=1h")
	waitsAtTheStore(t, server)
	impatient.signal(syscall.SIGTERM)
	impatient.wantStatus(143)

	next := startJob(t, dir, "test -e stopped", store, "--wait=1h")
	waitsAtTheStore(t, server)
	holder.signal(syscall.SIGTERM)
	holder.await("stopping")
	testkit.Check(os.WriteFile(filepath.Join(dir, "proceed"), nil, 0o600))
	holder.wantStatus(143)
	next.wantStatus(0)
	if _, err := os.Stat(filepath.Join(dir, "ran")); !errors.Is(err, os.ErrNotExist) {
		t.Error("a command ran without the lock")
	}
}

func TestOtherSignalsReachTheCommand(t *testing.T) {
	holder := startJob(t, t.TempDir(), `trap "echo usr1" USR1; trap "echo term" TERM; trap "exit 9" QUIT; echo ready; while :; do sleep 0.01; done`).await("ready")
	holder.signal(syscall.SIGUSR1)
	holder.await("usr1").signal(syscall.SIGTERM)
	holder.await("term").signal(syscall.SIGTERM) // a second one does not end idem
	holder.signal(syscall.SIGQUIT)
	holder.wantStatus(9)
}

const stubbornGroup = `trap "" TERM; sleep 600 & echo ready; sleep 600`

func TestLostLockKillsTheWholeGroup(t *testing.T) {
	server, store := startRedis(t)
	holder := startJob(t, t.TempDir(), stubbornGroup, store, "--lease=1s").await("ready")
	server.Kill()
	if printed := holder.wantStatus(1); !strings.Contains(printed, "the lock was lost") {
		t.Error(printed)
	}
}

func TestKilledHolderTakesItsCommandAlong(t *testing.T) {
	dir := t.TempDir()
	holder := startJob(t, dir, stubbornGroup, "--lease=1s").await("ready")
	holder.signal(syscall.SIGKILL)
	holder.wantStatus(-1)
	startJob(t, dir, "true", "--wait=1h").wantStatus(0)
}

func TestStoppedHolderLosesItsCommandBeforeItsLock(t *testing.T) {
	dir := t.TempDir()
	_, store := startRedis(t)
	holder := startJob(t, dir, `echo ready; while :; do echo >>ticks; sleep 0.01; done`, store, "--lease=2s").await("ready")
	holder.signal(syscall.SIGSTOP)
	startJob(t, dir, `rm ticks; sleep 0.3; test ! -e ticks`, store, "--wait=1h").wantStatus(0)
	holder.signal(syscall.SIGCONT)
	holder.wantStatus(1)
}

func TestStoppedCommandStillGetsASignal(t *testing.T) {
	holder := startJob(t, t.TempDir(), `(sleep 0.1; echo ready) & kill -STOP $$; sleep 600`).await("ready")
	holder.signal(syscall.SIGTERM)
	holder.wantStatus(143)
}

// script gives its command a terminal, and types there what it reads.
func TestCommandGetsTheTerminalAndCtrlCEndsTheScript(t *testing.T) {
	testkit.Need(t, "script")
	for _, prompt := range []string{"read line; echo got $line", "echo got it"} {
		dir := t.TempDir()
		lines := filepath.Join(bin, "idem") + " lock job --store sqlite:locks.db -- sh -c '" + prompt + "; exec sleep 600' | cat\ntouch next"
		testkit.Check(os.WriteFile(filepath.Join(dir, "steps"), []byte(lines), 0o600))
		var screen testkit.Log
		cmd := command(t.Context(), dir, "script", "--quiet", "--command", "bash steps", "/dev/null")
		keyboard := testkit.Must(cmd.StdinPipe())
		cmd.Stdout = &screen
		testkit.Check(cmd.Start())
		testkit.Must(io.WriteString(keyboard, "it\n"))
		testkit.Eventually(t, "the command", func() bool { return screen.Has("got it") })
		testkit.Must(io.WriteString(keyboard, "\x03"))
		_ = cmd.Wait() // it was interrupted
		if _, err := os.Stat(filepath.Join(dir, "next")); err == nil {
			t.Errorf("the script went on: %s", &screen)
		}
		startJob(t, dir, "true", "--wait=10s").wantStatus(0)
	}
}

func TestHoldOutlastsTheCommandAndIdemItself(t *testing.T) {
	for script, status := range map[string]int{"exit 0": 0, "exit 3": 3} {
		dir := t.TempDir()
		startJob(t, dir, script, "--hold=1d").wantStatus(status)
		startJob(t, dir, "true").wantStatus(75)
	}
	dir := t.TempDir()
	startJob(t, dir, "true", "--hold=300ms", "--lease=1h").wantStatus(0)
	startJob(t, dir, "true", "--hold=0", "--wait=1m").wantStatus(0)
	startJob(t, dir, "true").wantStatus(0)
}

func TestCommandInheritsExtraDescriptorsAndIgnoredSignals(t *testing.T) {
	dir := t.TempDir()
	script := `trap "" HUP; "$0" lock job --store sqlite:locks.db -- sh -c 'kill -HUP $$; echo three >&3; echo four >&4' 3>&1 4>&1`
	if printed := output(t, command(t.Context(), dir, "sh", "-c", script, filepath.Join(bin, "idem"))); printed != "three\nfour\n" {
		t.Errorf("it printed %q", printed)
	}
}

func TestLockInTheDocsRunsItsCommand(t *testing.T) {
	lines := regexp.MustCompile(`(?m)^idem (lock .*) --store \S+(.*) -- `).FindAllStringSubmatch(strings.Join(blocks(t, "sh"), ""), -1)
	for _, found := range lines {
		if printed := output(t, command(t.Context(), t.TempDir(), filepath.Join(bin, "idem"), strings.Fields(found[1]+found[2]+" --store sqlite:locks.db -- echo ran")...)); printed != "ran\n" {
			t.Errorf("%s printed %q", found[0], printed)
		}
	}
	if len(lines) == 0 {
		t.Error("the docs have no lock line")
	}
}
