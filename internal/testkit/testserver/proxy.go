package testserver

import (
	"context"
	"net"
	"sync"
)

// Mode is how a Proxy treats connections.
type Mode int

// The modes.
const (
	Pass    Mode = iota
	Down         // every connection is closed
	Hung         // connections are accepted, and nothing is delivered
	Stalled      // what is sent waits for Pass, and then arrives even if its sender has gone
)

// Proxy stands between a client and a real server, and fails as a network would.
type Proxy struct {
	Address string
	socket  net.Listener
	pumps   sync.WaitGroup

	mu        sync.Mutex
	target    string
	mode      Mode
	changed   sync.Cond // of mode
	loseReply func(request []byte) bool
	conns     map[net.Conn]bool
}

// NewProxy listens on loopback, and forwards to target.
func NewProxy(target string) (*Proxy, error) {
	socket, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{Address: socket.Addr().String(), target: target, socket: socket, conns: map[net.Conn]bool{}}
	p.changed.L = &p.mu
	p.pumps.Go(func() {
		for client, err := socket.Accept(); err == nil; client, err = socket.Accept() {
			p.pumps.Go(func() { p.serve(client) })
		}
	})
	return p, nil
}

// Set changes the mode. Connections end, since they may have lost bytes, except into Hung and into or through Stalled.
func (p *Proxy) Set(mode Mode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	survive := mode == Hung || mode == Stalled && p.mode != Hung || mode == Pass && p.mode == Stalled
	p.mode = mode
	p.changed.Broadcast()
	if !survive {
		for conn := range p.conns {
			_ = conn.Close() // its pump reports nothing
		}
	}
}

// SetTarget says where new connections go. With "" they are closed.
func (p *Proxy) SetTarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// LoseReplies delivers the requests that choose picks, and cuts the connection when their reply comes.
func (p *Proxy) LoseReplies(choose func(request []byte) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.loseReply = choose
}

// Close ends every connection.
func (p *Proxy) Close() {
	_ = p.socket.Close() // it is open
	p.Set(Down)
	p.pumps.Wait()
}

func (p *Proxy) serve(client net.Conn) {
	defer client.Close()
	p.mu.Lock()
	target, down := p.target, p.mode == Down || p.target == ""
	p.conns[client] = true
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, client)
	}()
	if down {
		return
	}
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", target)
	if err != nil {
		return
	}
	doomed := false
	p.pumps.Go(func() { p.pump(server, client, func([]byte) bool { return !doomed }) })
	p.pump(client, server, func(request []byte) bool {
		doomed = doomed || p.loseReply != nil && p.loseReply(request)
		return true
	})
}

// pump calls allow under the lock, and ends the connection if it says no.
func (p *Proxy) pump(from, to net.Conn, allow func([]byte) bool) {
	defer from.Close()
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		p.mu.Lock()
		for p.mode == Stalled {
			p.changed.Wait()
		}
		hung, allowed := p.mode == Hung, err == nil && p.mode != Down && allow(buffer[:n])
		p.mu.Unlock()
		if !allowed {
			return
		}
		if !hung {
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
	}
}
