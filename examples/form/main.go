// Command form is a checkout page on which a double click, a reload or the back button makes one order.
//
//	go run ./examples/form --listen 127.0.0.1:3000
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/store/memstore"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:3000", "the address to serve on")
	payment := flag.Duration("payment", time.Second, "how long paying takes")
	flag.Parse()
	if err := run(*listen, *payment); err != nil {
		log.Fatal(err)
	}
}

func run(listen string, payment time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	store := memstore.New(memstore.Options{}) // the orders are in memory too; a real shop keeps both on disk
	defer store.Close()
	engine, err := idem.New(store, idem.Options{})
	if err != nil {
		return err
	}
	guard, err := idemhttp.New(engine, idemhttp.Options{})
	if err != nil {
		return err
	}
	s := &shop{guard: guard, payment: payment}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", s.showForm)
	mux.Handle("POST /checkout", guard.Token().Wrap(http.HandlerFunc(s.checkOut)))
	mux.HandleFunc("GET /orders", s.showOrders)

	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return err
	}
	log.Printf("listening on http://%s", socket.Addr())
	// idem's token stops repeats. It does not stop cross-site request forgery, which needs a defence of its own.
	server := &http.Server{Handler: http.NewCrossOriginProtection().Handler(mux), ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(socket) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), 70*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace), engine.Shutdown(grace))
}
