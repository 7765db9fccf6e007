package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"time"
)

type listener struct {
	socket net.Listener
	server *http.Server
}

func listen(ctx context.Context, address, remedy string) (net.Listener, error) {
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("cannot listen on %s: address already in use. Stop the program that has the port, or choose another with %s", address, remedy)
	}
	return socket, err
}

func (g *Gateway) newServer(handler http.Handler) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler:           handler,
		Protocols:         &protocols,
		ReadHeaderTimeout: 30 * time.Second,
		// This is longer than load balancers keep an idle connection. The balancer then closes
		// the connection, and never sends a request on one that the gateway is closing.
		IdleTimeout: 11 * time.Minute,
		ErrorLog:    slog.NewLogLogger(g.log.Handler(), slog.LevelWarn),
	}
}

func (g *Gateway) serve(l listener) {
	serve := l.server.Serve
	if l.server.TLSConfig != nil {
		serve = func(socket net.Listener) error { return l.server.ServeTLS(socket, "", "") }
	}
	go func() { g.failed <- serve(l.socket) }()
}

// URL returns the address that clients connect to.
func (g *Gateway) URL() string {
	if g.config.TLSCert != "" {
		return "https://" + g.main.socket.Addr().String()
	}
	return "http://" + g.main.socket.Addr().String()
}

// AdminURL returns the address of the admin listener. It must not be called if that listener is off.
func (g *Gateway) AdminURL() string { return "http://" + g.admin.socket.Addr().String() }
