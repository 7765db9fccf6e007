//go:build unix

package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

const (
	root              = "../.."
	gatewaySource     = root + "/cmd/idem"
	txServiceSource   = "txservice"
	stepServiceSource = "stepservice"
)

// programs returns the binary for a source directory.
type programs func(source string) (string, error)

// buildPrograms builds each program when it is first needed.
func buildPrograms(t *testing.T, flags ...string) programs {
	builds, dir := map[string]func() (string, error){}, t.TempDir()
	for _, source := range []string{gatewaySource, txServiceSource, stepServiceSource} {
		builds[source] = sync.OnceValues(func() (string, error) {
			binary := filepath.Join(dir, filepath.Base(source))
			return binary, testkit.Compile(t.Context(), source, binary, flags...)
		})
	}
	return func(source string) (string, error) { return builds[source]() }
}

// process is a gateway or a service, which is restarted whenever it has been killed.
// Clients reach it through the proxy front, whose address stays the same.
type process struct {
	binary string
	args   []string
	front  *testserver.Proxy
	logs   []*testkit.Log // one for each start
	cmd    *exec.Cmd
	exited chan struct{}
}

// launch starts a process, and adds killing it and pausing it to the trial's faults.
func (t *trial) launch(source string, args ...string) *process {
	t.Helper()
	binary, err := t.programs(source)
	if err != nil {
		t.Fatal(err)
	}
	p, victim := &process{binary: binary, args: args, front: t.link("client", "")}, new(sync.Mutex)
	t.Cleanup(func() {
		if err := p.kill(); err != nil {
			t.Error(err)
		}
	})
	if err := p.start(); err != nil {
		t.Fatal(err)
	}
	t.offer("SIGKILL", victim, func(lasts time.Duration) error {
		err := p.kill()
		time.Sleep(lasts)
		return errors.Join(err, p.start())
	})
	t.offer("SIGSTOP", victim, func(lasts time.Duration) error {
		err := p.cmd.Process.Signal(syscall.SIGSTOP)
		time.Sleep(lasts)
		return errors.Join(err, p.cmd.Process.Signal(syscall.SIGCONT))
	})
	return p
}

var listening = regexp.MustCompile(`listening.*?http://([0-9.:]+)["\n]`)

// start runs the program and waits until it listens. A program exits if its store
// is down when it starts, so start keeps trying, as a supervisor would.
func (p *process) start() error {
	log := p.spawn()
	err := await(p.binary+" to listen", func() bool {
		if found := listening.FindStringSubmatch(log.String()); found != nil {
			p.front.SetTarget(found[1])
			return true
		}
		if p.hasExited() {
			time.Sleep(200 * time.Millisecond)
			log = p.spawn()
		}
		return false
	})
	if err != nil {
		return fmt.Errorf("%w: %s", err, p.lastWords())
	}
	return nil
}

func (p *process) spawn() *testkit.Log {
	cmd, log, exited := exec.CommandContext(context.Background(), p.binary, p.args...), new(testkit.Log), make(chan struct{})
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = []string{}, log, new(syscall.SysProcAttr) // no IDEM_ variable may change the settings
	testserver.EndWithParent(cmd.SysProcAttr)
	testkit.Check(cmd.Start())
	go func() {
		defer close(exited)
		_ = cmd.Wait() // kill reports an exit that it did not cause
	}()
	p.cmd, p.exited, p.logs = cmd, exited, append(p.logs, log)
	return log
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) kill() error {
	p.front.SetTarget("") // the port may go to another process
	if p.hasExited() {
		return fmt.Errorf("%s ended by itself: %s", p.binary, p.lastWords())
	}
	err := p.cmd.Process.Kill()
	<-p.exited
	return err
}

// log returns what the process has logged, over all its restarts.
func (p *process) log() string {
	var all strings.Builder
	for _, log := range p.logs {
		all.WriteString(log.String())
	}
	return all.String()
}

func (p *process) lastWords() string {
	log := p.log()
	return log[max(0, len(log)-8000):]
}
