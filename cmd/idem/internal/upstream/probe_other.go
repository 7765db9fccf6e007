//go:build !unix

package upstream

import (
	"errors"
	"net"
	"os"
	"time"
)

// probe finds out whether the server has closed an idle connection, or has sent something on it.
type probe struct {
	socket net.Conn
	one    [1]byte
}

func (p *probe) attach(socket net.Conn) { p.socket = socket }

// quiet reports whether the connection is open and has nothing to read.
// It waits briefly, because a read whose deadline has already passed is not even tried.
func (p *probe) quiet() bool {
	if err := p.socket.SetReadDeadline(time.Now().Add(200 * time.Microsecond)); err != nil {
		return false
	}
	_, err := p.socket.Read(p.one[:])
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	return p.socket.SetReadDeadline(time.Time{}) == nil
}
