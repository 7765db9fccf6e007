package frameworks_test

import (
	"crypto/rand"
	"log/slog"
	"net/http"
	"testing"

	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"

	"github.com/idem/idem/idemecho"
	"github.com/idem/idem/internal/adaptertest"
)

type echoCall struct {
	plainCall
	c   *echo.Context
	err error
}

func (e *echoCall) NotFound() { e.err = errNoItem }

func (e *echoCall) Send(status int, body string) {
	if body == "" {
		e.err = e.c.NoContent(status)
	} else {
		e.err = e.c.String(status, body)
	}
}

func TestEcho(t *testing.T) {
	user := idemecho.FromContext(func(c *echo.Context) string {
		user, _ := c.Get("user").(string)
		return user
	})
	adaptertest.Run(t, adaptertest.Framework{User: user, Repeats: true, Serve: func(t *testing.T, app adaptertest.App) string {
		e := echo.New()
		// It does not ask whether the response is committed, so a second call would show.
		e.HTTPErrorHandler = func(c *echo.Context, _ error) { _ = c.String(http.StatusNotFound, rand.Text()) }
		e.Logger = slog.New(slog.DiscardHandler)
		e.Use(middleware.RequestLogger(), middleware.Recover(), middleware.RequestID(), func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c *echo.Context) error {
				c.Set("user", c.Request().Header.Get("X-User"))
				return next(c)
			}
		})
		route := []echo.MiddlewareFunc{middleware.Gzip(), idemecho.Middleware(app.Guard)}
		if app.CompressInside {
			route[0], route[1] = route[1], route[0]
		}
		e.POST("/tokens", idemecho.TokenHandler(app.Guard))
		e.Any("/items/:id", func(c *echo.Context) error {
			call := &echoCall{plainCall: plainCall{c.Response(), c.Request()}, c: c}
			app.Handle(call)
			return call.err
		}, route...)
		return listen(t, e)
	}})
}
