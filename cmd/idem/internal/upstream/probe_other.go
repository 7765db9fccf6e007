//go:build !unix

package upstream

import (
	"errors"
	"net"
	"os"
	"time"
)

// probe finds out whether an idle connection has been closed or spoken on.
type probe struct {
	socket net.Conn
	one    [1]byte
}

func (p *probe) attach(socket net.Conn) { p.socket = socket }

// quiet waits briefly, since a read whose deadline has passed is not even tried.
func (p *probe) quiet() bool {
	if p.socket.SetReadDeadline(time.Now().Add(200*time.Microsecond)) != nil {
		return false
	}
	_, err := p.socket.Read(p.one[:])
	return errors.Is(err, os.ErrDeadlineExceeded) && p.socket.SetReadDeadline(time.Time{}) == nil
}
