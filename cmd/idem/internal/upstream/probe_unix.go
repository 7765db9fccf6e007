//go:build unix

package upstream

import (
	"errors"
	"net"
	"syscall"
)

// probe finds out, without waiting, whether an idle connection has been closed or spoken on.
type probe struct {
	raw  syscall.RawConn
	read func(fd uintptr) bool
	err  error
	one  [1]byte
}

func (p *probe) attach(socket net.Conn) {
	if tcp, ok := socket.(*net.TCPConn); ok {
		p.raw, _ = tcp.SyscallConn() // fails only for a nil connection
	}
	p.read = func(fd uintptr) bool {
		_, p.err = syscall.Read(int(fd), p.one[:])
		return true
	}
}

// quiet may use up a byte, but then the connection is not used again.
func (p *probe) quiet() bool {
	return p.raw != nil && p.raw.Read(p.read) == nil && errors.Is(p.err, syscall.EAGAIN)
}
