package idemgin_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/gin-gonic/gin"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgin"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/store/memstore"
)

func ExampleMiddleware() {
	guard, err := idemhttp.New(newEngine(), idemhttp.Options{})
	if err != nil {
		log.Fatal(err)
	}
	orders := 0
	router := gin.New()
	router.POST("/orders", idemgin.Middleware(guard), func(c *gin.Context) {
		orders++
		c.String(http.StatusCreated, "#%d", orders)
	})

	sendTwice(router, "/orders")
	// Output: #1#1
}

func ExampleFromContext() {
	engine, router, orders := newEngine(), gin.New(), 0
	authenticate := gin.BasicAuth(gin.Accounts{"ada": "password"})
	transfer := func(c *gin.Context) { orders++; c.String(http.StatusOK, "#%d", orders) }

	user := idemgin.FromContext(func(c *gin.Context) string { return c.GetString("user") })
	guard, err := idemhttp.New(engine, idemhttp.Options{Scope: user})
	if err != nil {
		log.Fatal(err)
	}
	router.POST("/transfers", authenticate, idemgin.Middleware(guard), transfer)

	sendTwice(router, "/transfers")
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
