// Command fiber is an order service on Fiber that idem guards with one middleware.
//
//	go run ./examples/fiber --listen 127.0.0.1:3000
//	curl -i 127.0.0.1:3000/orders -H 'Idempotency-Key: 7' --json '{"sku":"tea","quantity":2}'
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/recover"

	"github.com/idem/idem"
	"github.com/idem/idem/idemfiber"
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
	app := fiber.New(fiber.Config{ReadTimeout: time.Minute})
	app.Use(recover.New(), idemfiber.Middleware(guard))
	app.Post("/orders", createOrder)

	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return err
	}
	log.Printf("listening on http://%s", socket.Addr())
	failed := make(chan error, 1)
	go func() { failed <- app.Listener(socket, fiber.ListenConfig{DisableStartupMessage: true}) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	// Running requests finish and are recorded before the store closes.
	grace, cancel := context.WithTimeout(context.Background(), 70*time.Second)
	defer cancel()
	return errors.Join(err, app.ShutdownWithContext(grace), engine.Shutdown(grace))
}

type order struct {
	ID       string `json:"id"`
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
}

// createOrder makes a new order on each call. It needs no code for keys, because the guard answers repeats without calling it.
func createOrder(c fiber.Ctx) error {
	var o order
	switch err := json.Unmarshal(c.Body(), &o); {
	case err != nil:
		return c.Status(http.StatusBadRequest).JSON(fiber.Map{"error": "the body is not a valid order: " + err.Error()})
	case o.SKU == "" || o.Quantity < 1:
		return c.Status(http.StatusBadRequest).JSON(fiber.Map{"error": "an order needs a sku and a positive quantity"})
	default:
		o.ID = "ord_" + rand.Text()
		c.Location("/orders/" + o.ID)
		return c.Status(http.StatusCreated).JSON(o)
	}
}
