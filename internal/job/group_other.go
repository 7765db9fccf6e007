//go:build !unix

package job

import (
	"io"
	"os"
	"os/exec"
	"syscall"
)

var forwarded = []os.Signal{os.Interrupt, syscall.SIGTERM}

func stops(os.Signal) bool { return true }

// group is the command alone. The console signals it by itself.
type group struct{}

func start(cmd *exec.Cmd) (*group, error) { return &group{}, cmd.Start() }

func (*group) signal(os.Signal) {}
func (*group) drain()           {}
func (*group) release()         {}

// GuardianCommand is not used on this system.
const GuardianCommand = "lock-guardian"

// Guard is not used on this system.
func Guard(io.Reader) {}
