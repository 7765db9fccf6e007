//go:build unix

package job

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// terminal stays with this process, and so with the script around it, until the command needs it.
type terminal struct{ file *os.File }

// ownTerminal returns nil unless this process is in a terminal's foreground.
func ownTerminal() *os.File {
	file, err := os.Open("/dev/tty")
	if err != nil {
		return nil
	}
	owner, err := unix.IoctlGetInt(int(file.Fd()), unix.TIOCGPGRP)
	if own, _ := unix.Getpgid(0); err != nil || int32(owner) != int32(own) {
		_ = file.Close() // it was only read
		return nil
	}
	return file
}

func (t *terminal) lent() bool { return t.file != nil }

func (t *terminal) lend(group int) bool {
	signal.Ignore(syscall.SIGTTOU, syscall.SIGTTIN) // which would stop this process from now on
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

// PassOnInterrupt ends this process, and the script around it, by Ctrl-C if the status says that that ended the command.
func PassOnInterrupt(status int) {
	if status != statusOf(syscall.SIGINT) {
		return
	}
	if file := ownTerminal(); file != nil {
		defer file.Close()
		if signal.Reset(syscall.SIGINT); syscall.Kill(0, syscall.SIGINT) == nil {
			time.Sleep(time.Second) // it may take a moment to arrive
		}
	}
}
