package frameworks_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"
	"github.com/labstack/echo/v5"

	"github.com/idem/idem"
	"github.com/idem/idem/idemecho"
	"github.com/idem/idem/idemfiber"
	"github.com/idem/idem/idemgin"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/store/memstore"
)

func init() { gin.SetMode(gin.ReleaseMode) }

func sendTwice(handler http.Handler, path string) {
	for range 2 {
		r, w := httptest.NewRequestWithContext(context.Background(), "POST", path, nil), httptest.NewRecorder()
		r.Header.Set("Idempotency-Key", "k")
		handler.ServeHTTP(w, r)
		fmt.Print(w.Body)
	}
	fmt.Println()
}

func newEngine() *idem.Engine {
	engine, _ := idem.New(memstore.New(memstore.Options{}), idem.Options{})
	return engine
}

func Example() {
	guard, _ := idemhttp.New(newEngine(), idemhttp.Options{Scope: func(r *http.Request) string { return r.URL.Path }})
	chiRouter, ginRouter, echoRouter, fiberApp := chi.NewRouter(), gin.New(), echo.New(), fiber.New()

	chiRouter.Use(guard.Wrap)
	ginRouter.Use(idemgin.Middleware(guard))
	echoRouter.Use(idemecho.Middleware(guard))
	fiberApp.Use(idemfiber.Middleware(guard))

	orders := 0
	next := func() string { orders++; return fmt.Sprint("#", orders) }
	chiRouter.Post("/chi", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, next()) })
	ginRouter.POST("/gin", func(c *gin.Context) { c.String(http.StatusOK, next()) })
	echoRouter.POST("/echo", func(c *echo.Context) error { return c.String(http.StatusOK, next()) })
	fiberApp.Post("/fiber", func(c fiber.Ctx) error { return c.SendString(next()) })
	sendTwice(chiRouter, "/chi")
	sendTwice(ginRouter, "/gin")
	sendTwice(echoRouter, "/echo")
	sendTwice(adaptor.FiberApp(fiberApp), "/fiber")
	// Output:
	// #1#1
	// #2#2
	// #3#3
	// #4#4
}
