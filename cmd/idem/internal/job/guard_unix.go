//go:build unix

package job

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"
)

// Guard is the main function of the guardian process. socketNumber is the descriptor of its socket to [Run].
//
// Guard starts the command, and returns when all of the command's processes have ended. It kills them if the socket
// is closed or the lock's deadline passes. That happens when the process that renews the lock is killed or stopped.
func Guard(socketNumber string) error {
	fd, err := strconv.Atoi(socketNumber)
	if err != nil {
		return err
	}
	syscall.CloseOnExec(fd)
	socket := os.NewFile(uintptr(fd), "socket")
	// The guardian must outlast a signal that a service manager sends to every process. The signals
	// are caught and dropped rather than ignored, because the command would inherit an ignored signal.
	CatchSignals()
	if err := adoptOrphans(); err != nil {
		return err
	}

	in, out := gob.NewDecoder(socket), gob.NewEncoder(socket)
	if err := out.Encode(true); err != nil {
		return fmt.Errorf("%s is only for idem's own use: %w", GuardianCommand, err)
	}
	var request startRequest
	if err := in.Decode(&request); err != nil {
		return nil //nolint:nilerr // Run has given up, and reports why
	}
	attributes := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: commandAttributes()}
	pid, err := syscall.ForkExec(request.Path, request.Args, attributes)
	errno, _ := errors.AsType[syscall.Errno](err)
	_ = out.Encode(startReply{pid, errno}) // if Run's process has died, waitForDeadline finds that out
	if err != nil {
		return nil //nolint:nilerr // Run reports it
	}

	processes := processTree{root: os.Getpid(), group: pid}
	go func() {
		waitForDeadline(in, request.Deadline)
		processes.killUntil(func() bool { return false }) // until this process exits
	}()
	reapChildren(pid, out)
	for !processes.isEmpty() { // on a system where orphans do not become this process's children
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

// waitForDeadline returns when the latest deadline has passed, or when the socket is closed.
func waitForDeadline(in *gob.Decoder, deadline time.Time) {
	deadlines := make(chan time.Time)
	go func() {
		defer close(deadlines)
		for {
			var next time.Time
			if err := in.Decode(&next); err != nil {
				return
			}
			deadlines <- next
		}
	}()
	for open := true; open; {
		select {
		case deadline, open = <-deadlines:
		// If this process was slow to read a deadline, a later one may be waiting. The short wait lets it arrive.
		case <-time.After(max(time.Until(deadline), 5*time.Millisecond)):
			return
		}
	}
}

// reapChildren waits until this process has no children left, and reports each change in the command's state.
func reapChildren(command int, out *gob.Encoder) {
	for {
		var state syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &state, syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return
		case pid == command:
			_ = out.Encode(state) // Run's process may have died
			if !state.Stopped() {
				command = 0 // another process may get its id
			}
		}
	}
}
