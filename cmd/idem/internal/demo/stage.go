package demo

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"time"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/gateway"
)

// stage is a payment service, a gateway in front of it, and a client for both.
type stage struct {
	server  *http.Server
	bareURL string
	gateway *gateway.Gateway
	client  *http.Client
}

// newStage starts the service, and a gateway with these flags. The gateway's store is in memory, so the demo leaves no file behind.
func newStage(ctx context.Context, payments *service, flags map[string][]string) (*stage, error) {
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &stage{
		server:  &http.Server{Handler: payments, ReadHeaderTimeout: time.Minute},
		bareURL: "http://" + socket.Addr().String(),
		// The client does not reuse connections, so it never retries by itself and leaves no connection open.
		client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 30 * time.Second},
	}
	input := config.Input{Flags: map[string][]string{"upstream": {s.bareURL}, "listen": {"127.0.0.1:0"}, "store": {"memory:"}}}
	maps.Copy(input.Flags, flags)
	c, err := config.Load(input)
	if err == nil {
		s.gateway, err = gateway.Start(ctx, c, slog.New(slog.DiscardHandler))
	}
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	go s.server.Serve(socket) //nolint:errcheck // ends with Close; the requests report any other failure
	return s, nil
}

func (s *stage) close(ctx context.Context) error {
	defer s.server.Close()
	return s.gateway.Stop(context.WithoutCancel(ctx))
}
