// Package gateway is the server behind "idem serve": a reverse proxy, with a guard of package idemhttp in front of each route.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"net/http"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/idem/idem"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/internal/budget"
	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/lock"
)

// Gateway is a running gateway.
type Gateway struct {
	config *config.Config
	log    *slog.Logger
	store  storeurl.Store
	engine *idem.Engine
	// locker is nil unless a route has a lock. lockStore is nil unless the locks have a store of their own.
	locker    *lock.Locker
	lockStore storeurl.Locks
	proxy     *proxy
	health    *http.ServeMux
	traces    *sdktrace.TracerProvider // nil without traces_url

	main, admin listener
	failed      chan error
}

// requestMemory is about how much memory a request in flight takes, with its connections to the client and to the upstream.
const requestMemory = 64 << 10

// flushTime is how long a stop waits for the collector of traces.
const flushTime = 2 * time.Second

// Start opens the ports and the store, and serves requests in the background. After an error nothing is left open.
func Start(ctx context.Context, c *config.Config, log *slog.Logger) (_ *Gateway, err error) {
	g := &Gateway{config: c, log: log, failed: make(chan error, 2)}
	defer func() {
		if err != nil {
			err = errors.Join(err, g.close(ctx))
		}
	}()
	certificates, err := loadTLS(c)
	if err != nil {
		return nil, err
	}
	// The ports are opened before the store, so that a port in use does not leave a new SQLite file behind.
	g.main.socket, err = listen(ctx, c.Listen, "--listen")
	if err != nil {
		return nil, err
	}
	if c.AdminListen != "" {
		g.admin.socket, err = listen(ctx, c.AdminListen, "--admin-listen, or --admin-listen off")
		if err != nil {
			return nil, err
		}
	}
	store, err := c.Store.Open(ctx, log)
	if err != nil {
		return nil, err
	}
	g.store = store
	options := c.Engine
	options.Logger, options.MaxInFlight = log, cmp.Or(options.MaxInFlight, int(budget.Fit(budget.DefaultInFlight, requestMemory)))
	g.engine, err = idem.New(c.Encrypted(store), options)
	if err != nil {
		return nil, err
	}
	if err := g.openLocks(ctx); err != nil {
		return nil, err
	}
	if err := g.startTracing(ctx); err != nil {
		return nil, err
	}
	g.proxy = newProxy(c, certificates.upstream, log)
	handler, err := g.handler()
	if err != nil {
		return nil, err
	}

	g.main.server = g.newServer(handler)
	connections := &connectionLimit{limit: budget.Fit(math.MaxInt64, connectionMemory)}
	connections.enforce(g.main.server, g.refuseConnection)
	g.main.server.TLSConfig = certificates.listener
	admin := "off"
	if g.admin.socket != nil { // the admin listener starts first, so that its metrics count every request
		g.admin.server, admin = g.newServer(g.adminHandler()), g.admin.socket.Addr().String()
		g.serve(g.admin)
	}
	g.serve(g.main)
	for _, warning := range c.Warnings {
		log.Warn(warning)
	}
	log.Info("listening", "url", g.URL(), "upstream", c.Upstream.String(), "store", c.Store.Name, "admin", admin, "routes", len(c.Routes))
	return g, nil
}

func (g *Gateway) openLocks(ctx context.Context) error {
	c, backend := g.config, lock.Backend(g.store)
	if !c.HasLocks() {
		return nil
	}
	if c.LockStore.Name != "" {
		opened, err := c.LockStore.OpenLocks(ctx, g.log)
		if err != nil {
			return err
		}
		g.lockStore, backend = opened, opened
	}
	g.locker, _ = lock.New(backend, lock.Options{Namespace: c.Engine.Namespace, Logger: g.log, MaxInFlight: c.Engine.MaxInFlight}) // the engine has already accepted these options
	return g.locker.Ready(ctx)
}

// Check reports the errors that Start would report, as far as it can without opening a port or a store.
func Check(c *config.Config) error {
	_, err := loadTLS(c)
	return err
}

// Run serves until ctx ends or a listener fails, and then stops as Stop does.
func (g *Gateway) Run(ctx context.Context) (err error) {
	select {
	case <-ctx.Done():
	case err = <-g.failed:
	}
	return errors.Join(err, g.Stop(context.WithoutCancel(ctx)))
}

// Stop takes no new requests, and gives those under way the shutdown timeout to
// finish and be recorded. It fails if a record is left unfinished.
func (g *Gateway) Stop(ctx context.Context) error {
	g.log.Info("stopping", "timeout", g.config.ShutdownTimeout.String())
	ctx, cancel := context.WithTimeout(ctx, g.config.ShutdownTimeout)
	defer cancel()
	drained := make(chan error, 1)
	go func() { drained <- g.main.server.Shutdown(ctx) }()
	err := g.engine.Shutdown(ctx)
	g.proxy.endStreams()
	drainErr := <-drained
	if drainErr != nil {
		g.log.Warn("the shutdown timeout has passed: closing the connections that are still in use")
	}
	err = errors.Join(err, g.close(ctx))
	if err == nil {
		g.log.Info("stopped")
	}
	return err
}

func (g *Gateway) close(ctx context.Context) (err error) {
	for _, l := range []listener{g.main, g.admin} {
		// Close fails only if the server or the socket is closed already.
		if l.server != nil {
			_ = l.server.Close()
		}
		if l.socket != nil {
			_ = l.socket.Close()
		}
	}
	if g.proxy != nil {
		g.proxy.close()
	}
	if g.engine != nil {
		err = g.engine.Shutdown(ctx)
	}
	if g.locker != nil {
		err = errors.Join(err, g.locker.Shutdown(ctx))
	}
	if g.traces != nil {
		flushing, cancel := context.WithTimeout(ctx, flushTime)
		defer cancel()
		_ = g.traces.Shutdown(flushing) // losing spans does not make the stop a failure
	}
	if g.lockStore != nil {
		err = errors.Join(err, g.lockStore.Close())
	}
	if g.store != nil {
		err = errors.Join(err, g.store.Close())
	}
	return err
}
