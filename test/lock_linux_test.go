package integration_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

// escapees starts three workers outside the command's process group: one under timeout, one in a new session,
// and one that is also orphaned by a double fork. Each runs the script "worker", which adds its id to the file "pids".
const escapees = `timeout 100 sh worker & setsid sh worker & (setsid sh worker &)
until [ "$(wc -l <pids)" = 3 ]; do sleep 0.01; done; echo $PPID >guardian; echo ready; `

// startEscapees runs escapees and then the rest of the command. The workers do as onTerm says when they get SIGTERM.
func startEscapees(t *testing.T, onTerm, rest string, flags ...string) (holder *job, dir string) {
	t.Helper()
	testkit.Need(t, "setsid")
	dir = t.TempDir()
	// A worker closes its output, so that the end of idem's output says nothing about it.
	worker := `exec >/dev/null 2>&1; trap "` + onTerm + `" TERM; echo $$ >>pids; while [ -e worker ]; do sleep 0.05; done`
	testkit.Check(os.WriteFile(filepath.Join(dir, "worker"), []byte(worker), 0o600))
	testkit.Check(os.WriteFile(filepath.Join(dir, "pids"), nil, 0o600))
	return startJob(t, dir, escapees+rest, flags...).await("ready"), dir
}

func wordsIn(dir, name string) []string {
	return strings.Fields(string(testkit.Must(os.ReadFile(filepath.Join(dir, name)))))
}

func runningWorkers(dir string) (running []string) {
	for _, pid := range wordsIn(dir, "pids") {
		if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil && !strings.Contains(string(stat), ") Z ") {
			running = append(running, pid)
		}
	}
	return running
}

func wantNoWorkers(t *testing.T, dir string) {
	t.Helper()
	if running := runningWorkers(dir); len(running) > 0 {
		t.Errorf("processes %v have outlived the lock", running)
	}
}

func TestLostLockKillsEveryDescendant(t *testing.T) {
	server, store := startRedis(t)
	holder, dir := startEscapees(t, "", "wait", store, "--lease=2s")
	server.Kill()
	testkit.Eventually(t, "the workers to end", func() bool { return len(runningWorkers(dir)) == 0 })
	holder.wantStatus(1)
}

func TestKilledOrStoppedHolderLosesEveryDescendantBeforeItsLock(t *testing.T) {
	_, store := startRedis(t)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		holder, dir := startEscapees(t, "", "wait", store, "--lease=2s")
		holder.signal(signal)
		startJob(t, dir, "true", store, "--wait=1h").wantStatus(0)
		wantNoWorkers(t, dir)
		holder.signal(syscall.SIGKILL)
		holder.wantStatus(-1)
	}
}

func TestKilledGuardianTakesEveryDescendantAlong(t *testing.T) {
	holder, dir := startEscapees(t, "", "wait")
	testkit.Check(syscall.Kill(testkit.Must(strconv.Atoi(wordsIn(dir, "guardian")[0])), syscall.SIGKILL))
	holder.wantStatus(137)
	wantNoWorkers(t, dir)
}

func TestSignalReachesEveryDescendant(t *testing.T) {
	holder, dir := startEscapees(t, "trap '' TERM; echo done >>stopped; exit", "wait")
	holder.signal(syscall.SIGTERM)
	printed := holder.wantStatus(143)
	wantNoWorkers(t, dir)
	if stopped := wordsIn(dir, "stopped"); len(stopped) != 3 || printed != "ready\n" {
		t.Errorf("%d of 3 workers stopped by themselves: %s", len(stopped), printed)
	}
}

func TestWhatOutlivesTheCommandIsStoppedUnderTheLock(t *testing.T) {
	t.Parallel() // it waits for both of idem's 5 s
	holder, dir := startEscapees(t, "echo asked >>asked", "exit 3")
	holder.await("has left running")
	startJob(t, dir, "true").wantStatus(75)
	holder.wantStatus(3)
	wantNoWorkers(t, dir)
	if asked := wordsIn(dir, "asked"); len(asked) < 3 {
		t.Errorf("%d of 3 workers got SIGTERM before they were killed", len(asked))
	}
	startJob(t, dir, "true").wantStatus(0)
}

func TestWhatEndsSoonAfterTheCommandIsLeftToFinish(t *testing.T) {
	dir := t.TempDir()
	printed := startJob(t, dir, `(setsid sh -c 'sleep 0.3; touch finished' >/dev/null 2>&1 &)`).wantStatus(0)
	if _, err := os.Stat(filepath.Join(dir, "finished")); err != nil || printed != "" {
		t.Errorf("%v, and it printed %q", err, printed)
	}
}
