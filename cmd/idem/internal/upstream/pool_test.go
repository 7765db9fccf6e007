package upstream

import (
	"net"
	"testing"
	"time"

	"github.com/idem/idem/internal/testkit"
)

// idleFor puts a real connection into the pool as if it had been idle, and returns the server's end.
func idleFor(t *testing.T, p *pool, age time.Duration) (*conn, net.Conn) {
	t.Helper()
	listener := testkit.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer listener.Close()
	c := testkit.Must((&Client{address: listener.Addr().String()}).connect(t.Context()))
	server := testkit.Must(listener.Accept())
	t.Cleanup(func() { c.close(); _ = server.Close() })
	c.idleSince = time.Now().Add(-age)
	p.conns = append(p.conns, c)
	return c, server
}

// A negative age stays young however long the test takes.
const young = -time.Hour

func TestOnlyYoungAndQuietConnectionsAreReused(t *testing.T) {
	var p pool
	good, _ := idleFor(t, &p, young)
	idleFor(t, &p, time.Second)
	closed, closedServer := idleFor(t, &p, young)
	spokenOn, spokenServer := idleFor(t, &p, young)
	testkit.Check(closedServer.Close())
	testkit.Must(spokenServer.Write([]byte("HTTP/1.1 408 Request Timeout\r\n\r\n")))
	for _, c := range []*conn{closed, spokenOn} {
		testkit.Eventually(t, "the server's word to arrive", func() bool { return !c.probe.quiet() })
	}
	if p.take() != good || p.take() != nil {
		t.Fatal("the pool gave an unsafe connection, or not the safe one")
	}
	if now := time.Now(); p.idleTime(now) >= maxIdleTime || p.idleTime(now.Add(2*cautionTime)) != maxIdleTime {
		t.Error("a closed connection did not make the pool cautious for a while")
	}
}

func TestIdleConnectionIsClosedInTheEnd(t *testing.T) {
	var p pool
	defer p.close()
	_, server := idleFor(t, &p, young)
	p.put(p.take())
	if n, err := server.Read(make([]byte, 1)); n > 0 || err == nil {
		t.Fatalf("Read = %d, %v", n, err)
	}
}
