package idemfiber_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"

	"github.com/idem/idem"
	"github.com/idem/idem/idemfiber"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/store/memstore"
)

func ExampleMiddleware() {
	guard, err := idemhttp.New(newEngine(), idemhttp.Options{})
	if err != nil {
		log.Fatal(err)
	}
	orders := 0
	app := fiber.New()
	app.Post("/orders", idemfiber.Middleware(guard), func(c fiber.Ctx) error {
		orders++
		return c.Status(http.StatusCreated).SendString(fmt.Sprint("#", orders))
	})

	sendTwice(adaptor.FiberApp(app), "/orders")
	// Output: #1#1
}

func newEngine() *idem.Engine {
	engine, err := idem.New(memstore.New(memstore.Options{}), idem.Options{})
	if err != nil {
		log.Fatal(err)
	}
	return engine
}

// sendTwice sends one request two times, and prints both responses.
func sendTwice(handler http.Handler, path string) {
	for range 2 {
		r, w := httptest.NewRequestWithContext(context.Background(), "POST", path, nil), httptest.NewRecorder()
		r.Header.Set("Idempotency-Key", "k")
		r.SetBasicAuth("ada", "password")
		handler.ServeHTTP(w, r)
		fmt.Print(w.Body)
	}
}
