//go:build unix

package testserver

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
)

// NATS starts nats-server with JetStream.
func NATS() (*Server, error) {
	s, err := prepare("nats-server", false)
	if err != nil {
		return nil, err
	}
	return s.launch(s.answers("", "INFO "), "--addr", "127.0.0.1", "--port", s.Port(), "--jetstream", "--store_dir", s.Dir)
}

// answers returns a check that the server's reply to greeting begins with want.
func (s *Server) answers(greeting, want string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Address)
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := conn.SetDeadline(time.Now().Add(time.Second)); err != nil {
			return err
		}
		if _, err := io.Copy(conn, strings.NewReader(greeting)); err != nil {
			return err
		}
		reply := make([]byte, len(want))
		if _, err := io.ReadFull(conn, reply); err != nil || string(reply) == want {
			return err
		}
		return fmt.Errorf("it says %q", reply)
	}
}
