package idemecho_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/labstack/echo/v5"

	"github.com/idem/idem"
	"github.com/idem/idem/idemecho"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/store/memstore"
)

func ExampleMiddleware() {
	guard, err := idemhttp.New(newEngine(), idemhttp.Options{})
	if err != nil {
		log.Fatal(err)
	}
	orders := 0
	router := echo.New()
	router.POST("/orders", func(c *echo.Context) error {
		orders++
		return c.String(http.StatusCreated, fmt.Sprint("#", orders))
	}, idemecho.Middleware(guard))

	sendTwice(router, "/orders")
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
