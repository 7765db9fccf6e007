//go:build !unix

package job

import (
	"io"
	"os"
	"os/exec"
	"syscall"
)

var forwarded = []os.Signal{os.Interrupt, syscall.SIGTERM}

// group is the command alone. The console signals it by itself.
type group struct{ cmd *exec.Cmd }

func start(cmd *exec.Cmd, _ Hold) (*group, error) { return &group{cmd}, cmd.Start() }

func (g *group) kill() { _ = g.cmd.Process.Kill() } // it may have ended

func (g *group) wait() syscall.WaitStatus {
	_ = g.cmd.Wait() // the state says it all
	how, _ := g.cmd.ProcessState.Sys().(syscall.WaitStatus)
	return how
}

func (*group) forward(os.Signal) bool { return true }
func (*group) finish(int, bool)       {}
func (*group) release()               {}

// PassOnInterrupt does nothing on this system.
func PassOnInterrupt(int) {}

// Guard is not used on this system.
func Guard(io.Reader) {}
