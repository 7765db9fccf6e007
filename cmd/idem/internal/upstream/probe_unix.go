//go:build unix

package upstream

import (
	"errors"
	"net"
	"syscall"
)

// probe finds out, without waiting, whether the server has closed an idle connection, or has sent something on it.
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

// quiet reports whether the connection is open and has nothing to read. If there
// is something, it consumes one byte. That does no harm, because the connection is then not used again.
func (p *probe) quiet() bool {
	return p.raw != nil && p.raw.Read(p.read) == nil && errors.Is(p.err, syscall.EAGAIN)
}
