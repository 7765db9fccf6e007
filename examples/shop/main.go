// Command shop shows package idemsql: a request's record that commits with its writes, and the guards on
// a table, which are a unique insert, a version check, a row lock and a state machine.
// The shop can be killed at any moment, and no request that is retried takes effect twice.
//
//	go run ./examples/shop --listen 127.0.0.1:3000 --db sqlite:shop.db
//	curl 127.0.0.1:3000/skus/tea/restock -H 'Idempotency-Key: 1' --json '{"quantity":5}'
//	curl 127.0.0.1:3000/orders --json '{"order_id":"A-1","sku":"tea","quantity":2}'
//	curl 127.0.0.1:3000/orders/A-1/pay --json '{"transaction_id":"T-1"}'
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsql"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:3000", "the address to serve on")
	url := flag.String("db", "sqlite:shop.db", "sqlite:PATH, postgres://… or mysql://…")
	flag.Parse()
	if err := run(*listen, *url); err != nil {
		log.Fatal(err)
	}
}

type shop struct {
	db                     *idemsql.DB[*sql.Tx]
	skus, orders, payments idemsql.Table[*sql.Tx]
	states                 *idemsql.Machine[*sql.Tx]
	// bind rewrites the placeholders of the shop's own SQL for the database in use.
	bind func(query string) string
}

var orderStates = idemsql.States{
	Initial:     "created",
	Transitions: []idemsql.Transition{{From: "created", To: "paid"}, {From: "created", To: "cancelled"}},
}

func newShop(db *idemsql.DB[*sql.Tx], bind func(string) string) (_ http.Handler, err error) {
	s := &shop{db: db, skus: db.Table("skus"), orders: db.Table("orders"), payments: db.Table("payments"), bind: bind}
	s.states, err = s.orders.Machine("state", orderStates)
	if err != nil {
		return nil, err
	}
	// On db's engine, the guard writes each request's record in the same transaction as the handler's work.
	guard, err := idemhttp.New(db.Engine(), idemhttp.Options{Required: true})
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /skus/{sku}/restock", guard.Wrap(serve(s, s.restock)))
	mux.Handle("GET /skus/{sku}", serve(s, s.showSKU))
	mux.Handle("PUT /skus/{sku}/price", serve(s, s.setPrice))
	mux.Handle("POST /orders", serve(s, s.placeOrder))
	mux.Handle("POST /orders/{id}/pay", serve(s, s.pay))
	mux.Handle("POST /orders/{id}/cancel", serve(s, s.cancel))
	mux.Handle("GET /orders/{id}", serve(s, s.showOrder))
	return mux, nil
}

func run(listen, url string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	pool, bind, err := openDatabase(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	var options idemsql.Options
	if !strings.HasPrefix(url, "sqlite:") {
		// At MySQL's default isolation level, a plain SELECT can miss the row that a guard has just waited for.
		options.Isolation = sql.LevelReadCommitted
	}
	db, err := idemsql.New(ctx, pool, options)
	if err != nil {
		return err
	}
	handler, err := newShop(db, bind)
	if err != nil {
		return err
	}

	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return err
	}
	log.Printf("listening on http://%s", socket.Addr())
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(socket) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), 70*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace), db.Shutdown(grace))
}
