//go:build unix

package job

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// terminal lends the controlling terminal to the command. Until the command needs the terminal,
// it stays with this process's group, so that Ctrl-C also reaches a script that has started this process.
type terminal struct{ file *os.File }

// ownTerminal opens the controlling terminal. It returns nil unless this process is in that terminal's foreground.
func ownTerminal() *os.File {
	file, err := os.Open("/dev/tty")
	if err != nil {
		return nil
	}
	owner, err := unix.IoctlGetInt(int(file.Fd()), unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0)
	if err != nil || int32(owner) != int32(own) {
		_ = file.Close() // it was only read
		return nil
	}
	return file
}

func (t *terminal) lent() bool { return t.file != nil }

// lend puts a process group in the terminal's foreground, and reports whether that has worked.
func (t *terminal) lend(group int) bool {
	signal.Ignore(syscall.SIGTTOU, syscall.SIGTTIN) // they would stop this process once it is in the background
	t.file = ownTerminal()
	return t.lent() && unix.IoctlSetPointerInt(int(t.file.Fd()), unix.TIOCSPGRP, group) == nil
}

func (t *terminal) takeBack() {
	if t.lent() {
		defer t.file.Close()
		own, _ := unix.Getpgid(0)
		_ = unix.IoctlSetPointerInt(int(t.file.Fd()), unix.TIOCSPGRP, own) // the terminal may be gone
	}
}

// PassOnInterrupt sends SIGINT to this process's group if the status says that Ctrl-C has ended the command.
// A shell script that has started this process then stops too, as it would if it had run the command itself.
func PassOnInterrupt(status int) {
	if status != signalStatus(syscall.SIGINT) {
		return
	}
	if file := ownTerminal(); file != nil {
		defer file.Close()
		signal.Reset(syscall.SIGINT)
		if err := syscall.Kill(0, syscall.SIGINT); err == nil {
			time.Sleep(time.Second) // the signal may take a moment to arrive
		}
	}
}
