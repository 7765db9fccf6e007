//go:build unix

package job

import (
	"context"
	"encoding/gob"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// This process and the guardian exchange gob values over a socket, in this order:
//
//  1. The guardian sends true when it is ready.
//  2. This process sends a startRequest, and the guardian answers with a startReply.
//  3. This process keeps sending the time at which the lock will be lost, unless it is renewed.
//     The guardian sends a syscall.WaitStatus whenever the command stops, and when it ends.
type (
	startRequest struct {
		Path     string
		Args     []string
		Deadline time.Time
	}
	startReply struct {
		PID   int
		Errno syscall.Errno
	}
)

var errGuardianEnded = errors.New("the process that guards the command has ended unexpectedly")

// guardian is this process's handle on the guardian process, which runs [Guard].
type guardian struct {
	cmd       *exec.Cmd
	socket    *os.File
	processes processTree             // the command's processes, as long as the guardian lives
	orphans   processTree             // where to find them if the guardian is killed
	states    chan syscall.WaitStatus // the command's changes of state; closed when the guardian has ended
}

// startGuardian starts the guardian with the command's streams and environment, which the command then inherits.
func startGuardian(command *exec.Cmd) (*guardian, error) {
	self, err := executable()
	if err != nil {
		return nil, err
	}
	if err := adoptOrphans(); err != nil {
		return nil, err
	}
	// The guardian inherits its end of the socket under the number that it has here. ExtraFiles would
	// move it to 3, in place of a descriptor that the user may be passing to the command.
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	syscall.CloseOnExec(ends[0])
	defer syscall.Close(ends[1]) //nolint:errcheck // nothing was written to it
	g := &guardian{
		cmd:     exec.CommandContext(context.Background(), self, GuardianCommand, strconv.Itoa(ends[1])),
		socket:  os.NewFile(uintptr(ends[0]), "guardian"),
		orphans: futureDescendants(),
		states:  make(chan syscall.WaitStatus),
	}
	g.cmd.Stdin, g.cmd.Stdout, g.cmd.Stderr = command.Stdin, command.Stdout, command.Stderr
	g.cmd.Env, g.cmd.Dir = command.Env, command.Dir
	g.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that it survives a kill of this process's group
	if err := g.cmd.Start(); err != nil {
		return nil, errors.Join(err, g.socket.Close())
	}
	g.processes.root = g.cmd.Process.Pid
	return g, nil
}

// startCommand has the guardian start the command, and then keeps it informed of the lock.
func (g *guardian) startCommand(command *exec.Cmd, lock Lock) error {
	in, out := gob.NewDecoder(g.socket), gob.NewEncoder(g.socket)
	var ready bool
	if err := in.Decode(&ready); err != nil {
		return errGuardianEnded
	}
	if cause := context.Cause(lock.Context()); cause != nil {
		return cause
	}
	if err := out.Encode(startRequest{command.Path, command.Args, time.Now().Add(lock.Left())}); err != nil {
		return errGuardianEnded
	}
	var reply startReply
	if err := in.Decode(&reply); err != nil {
		return errGuardianEnded
	}
	if reply.Errno != 0 {
		return &fs.PathError{Op: "fork/exec", Path: command.Path, Err: reply.Errno}
	}
	g.processes.group, g.orphans.group = reply.PID, reply.PID
	go sendDeadlines(out, lock)
	go g.receiveStates(in)
	return nil
}

// sendDeadlines keeps telling the guardian how long the command may run, until the lock or the socket is gone.
func sendDeadlines(out *gob.Encoder, lock Lock) {
	for left := lock.Left(); left > 0; left = lock.Left() {
		if err := out.Encode(time.Now().Add(left)); err != nil {
			return
		}
		time.Sleep(min(left/10+time.Millisecond, time.Second))
	}
}

func (g *guardian) receiveStates(in *gob.Decoder) {
	defer close(g.states)
	for {
		var state syscall.WaitStatus
		if err := in.Decode(&state); err != nil {
			return
		}
		g.states <- state
	}
}

// killAll has the guardian kill the command's processes. The guardian sees the end of its input, as if this process had died.
func (g *guardian) killAll() {
	// These fail only if the guardian has ended.
	if raw, err := g.socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_WR) })
	}
	_ = g.cmd.Process.Signal(syscall.SIGCONT) // someone may have stopped it
}

// wait returns once the guardian and all of the command's processes have ended. If the guardian
// was killed, those processes have become children of this one, which then kills them itself.
func (g *guardian) wait() {
	defer g.socket.Close()
	g.killAll()
	if err := g.cmd.Wait(); err != nil {
		g.orphans.killUntil(g.orphans.isEmpty)
	}
}
