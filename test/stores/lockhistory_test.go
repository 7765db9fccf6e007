//go:build unix

package stores_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
	"github.com/idem/idem/lock"
)

const (
	contenderVariable = "IDEM_TEST_CONTENDER"
	historyLease      = 600 * time.Millisecond
)

// contend is the program that is killed. As a holder it notes each moment after which it has found its context live.
func contend(url, name, path string) {
	var backend lock.Backend
	for err := os.ErrNotExist; err != nil; time.Sleep(10 * time.Millisecond) {
		backend, err = testkit.Must(storeurl.Parse(url)).OpenLocks(context.Background(), new(testkit.Log).Logger())
	}
	locker := testkit.Must(lock.New(backend, lock.Options{Policy: lock.Policy{Lease: historyLease}, Logger: new(testkit.Log).Logger()}))
	history := testkit.Must(os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0))
	hold := func(ctx context.Context) error {
		// Some holds are long enough to be renewed, and to be caught by a fault.
		for end := time.Now().Add(rand.N([]time.Duration{time.Millisecond, historyLease}[rand.N(4)/3])); ; time.Sleep(3 * time.Millisecond) {
			now := time.Now()
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if testkit.Must(fmt.Fprintln(history, lock.Token(ctx), now.UnixNano(), os.Getpid())); now.After(end) {
				return nil
			}
		}
	}
	for range 3 {
		go func() {
			for ; ; time.Sleep(time.Millisecond) {
				_ = locker.Do(context.Background(), name, hold) // faults are expected
			}
		}()
	}
	_, _ = os.Stdin.Read(make([]byte, 1)) // until the test has gone
	os.Exit(0)
}

// tenure is from the first to the last moment at which a holder's context was live.
type tenure struct {
	token, from, to int64
	pid             int
}

func readHistory(t *testing.T, path string) []tenure {
	t.Helper()
	byHolder := map[tenure]tenure{}
	for line := range strings.Lines(string(testkit.Must(os.ReadFile(path)))) {
		var holder tenure
		var at int64
		if _, err := fmt.Sscan(line, &holder.token, &at, &holder.pid); err == nil && strings.HasSuffix(line, "\n") {
			byHolder[holder] = tenure{holder.token, cmp.Or(byHolder[holder].from, at), at, holder.pid}
		}
	}
	return slices.SortedFunc(maps.Values(byHolder), func(a, b tenure) int { return cmp.Compare(a.from, b.from) })
}

// contest is three processes, each with its own link to the store where that can be had.
type contest struct {
	*testing.T
	db            database
	name, history string
	processes     map[int]*testserver.Proxy
	killers       map[int]func()
}

func (c *contest) start() {
	url, link := c.db.url, (*testserver.Proxy)(nil)
	if c.db.server != nil && !strings.Contains(url, "+") {
		url, link = c.db.behindProxy(c.T)
	}
	cmd := exec.CommandContext(c.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), contenderVariable+"="+strings.Join([]string{url, c.name, c.history}, "\n")), os.Stderr
	testkit.Must(cmd.StdinPipe())
	testkit.Check(cmd.Start())
	kill := func() { _, _ = cmd.Process.Kill(), cmd.Wait() } // it may have been killed before
	c.Cleanup(kill)
	c.processes[cmd.Process.Pid], c.killers[cmd.Process.Pid] = link, kill
}

// holder waits for a new grant to a process other than one, and returns whose it is.
func (c *contest) holder(other int) (pid int) {
	c.Helper()
	since := time.Now().UnixNano()
	testkit.Eventually(c, "the lock to change hands", func() bool {
		time.Sleep(5 * time.Millisecond)
		history := readHistory(c.T, c.history)
		if len(history) == 0 {
			return false
		}
		last := history[len(history)-1]
		pid = last.pid
		return last.from > since && last.pid != other && (other != 0 || last.to-last.from > int64(10*time.Millisecond))
	})
	return pid
}

// cutStore makes the store unreachable for everyone, for two leases.
func (c *contest) cutStore() {
	switch outage := 2 * historyLease; {
	case c.db.server == nil:
		tx := testkit.Must(c.db.pool(c.T, "").BeginTx(c.Context(), nil))
		testkit.Eventually(c, "the write lock", func() bool {
			return failureOf(tx.ExecContext(c.Context(), "DELETE FROM idem_locks WHERE false")) == nil
		})
		time.Sleep(outage)
		testkit.Check(tx.Rollback())
	case strings.Contains(c.db.url, "+"):
		for _, node := range append([]*testserver.Server{c.db.server}, c.db.server.Others...) {
			_, _ = node.Command(c.Context(), "CLIENT", "PAUSE", fmt.Sprint(outage.Milliseconds()), "WRITE") // a sentinel has nothing to pause
		}
		time.Sleep(outage)
	default:
		for _, mode := range []testserver.Mode{testserver.Down, testserver.Pass} {
			for _, link := range c.processes {
				link.Set(mode)
			}
			time.Sleep(outage)
			outage = 0
		}
	}
}

func TestHistoryUnderFaultsHasOneHolderAtATime(t *testing.T) {
	onEach(t, []backend{sqlite, redis, cluster, sentinel, postgres, pgbouncer, mysql, mariadb, zookeeper}, func(t *testing.T, db database) {
		c := &contest{T: t, db: db, name: newName(), history: filepath.Join(t.TempDir(), "history"), processes: map[int]*testserver.Proxy{}, killers: map[int]func(){}}
		testkit.Check(os.WriteFile(c.history, nil, 0o600))
		for range 3 {
			c.start()
		}
		for range 2 {
			pid := c.holder(0)
			c.killers[pid]()
			delete(c.processes, pid)
			c.start()
			c.holder(pid)

			pid = c.holder(0)
			testkit.Check(syscall.Kill(pid, syscall.SIGSTOP))
			time.Sleep(2 * historyLease)
			testkit.Check(syscall.Kill(pid, syscall.SIGCONT))

			if pid = c.holder(0); c.processes[pid] != nil {
				c.processes[pid].Set(testserver.Hung)
				c.holder(pid)
				c.processes[pid].Set(testserver.Pass)
			}
			c.holder(0)
			c.cutStore()
		}
		c.holder(0)
		history := readHistory(t, c.history)
		for i, next := range history[1:] {
			if last := history[i]; next.from < last.to || next.token <= last.token {
				t.Errorf("%+v was followed by %+v", last, next)
			}
		}
		t.Logf("%d grants", len(history))
	})
}
