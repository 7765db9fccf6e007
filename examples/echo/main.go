// Command echo is an order service on Echo that idem guards with one middleware.
//
//	go run ./examples/echo --listen 127.0.0.1:3000
//	curl -i 127.0.0.1:3000/orders -H 'Idempotency-Key: 7' --json '{"sku":"tea","quantity":2}'
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"

	"github.com/idem/idem"
	"github.com/idem/idem/idemecho"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/store/sqlitestore"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:3000", "the address to serve on")
	db := flag.String("db", "idem.db", "the SQLite file for idem's records")
	flag.Parse()
	if err := run(*listen, *db); err != nil {
		log.Fatal(err)
	}
}

func run(listen, db string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	store, err := sqlitestore.Open(ctx, db)
	if err != nil {
		return err
	}
	defer store.Close()
	engine, err := idem.New(store, idem.Options{})
	if err != nil {
		return err
	}
	guard, err := idemhttp.New(engine, idemhttp.Options{Labels: []string{"json:sku"}})
	if err != nil {
		return err
	}
	router := echo.New()
	router.Use(middleware.Recover(), idemecho.Middleware(guard))
	router.POST("/orders", createOrder)

	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return err
	}
	log.Printf("listening on http://%s", socket.Addr())
	server := &http.Server{Handler: router, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(socket) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	// Running requests finish and are recorded before the store closes.
	grace, cancel := context.WithTimeout(context.Background(), 70*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace), engine.Shutdown(grace))
}

type order struct {
	ID       string `json:"id"`
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
}

// createOrder makes a new order on each call. It needs no code for keys, because the guard answers repeats without calling it.
func createOrder(c *echo.Context) error {
	var o order
	body, err := io.ReadAll(http.MaxBytesReader(c.Response(), c.Request().Body, 1<<20))
	if err == nil {
		err = json.Unmarshal(body, &o)
	}
	switch {
	case err != nil:
		return c.JSON(http.StatusBadRequest, map[string]string{"error": "the body is not a valid order: " + err.Error()})
	case o.SKU == "" || o.Quantity < 1:
		return c.JSON(http.StatusBadRequest, map[string]string{"error": "an order needs a sku and a positive quantity"})
	default:
		o.ID = "ord_" + rand.Text()
		c.Response().Header().Set("Location", "/orders/"+o.ID)
		return c.JSON(http.StatusCreated, o)
	}
}
