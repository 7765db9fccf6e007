package idemecho_test

import (
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"

	"github.com/idem/idem"
	"github.com/idem/idem/idemecho"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemhttp/guardtest"
	"github.com/idem/idem/internal/testkit"
)

var errNoItem = errors.New("no such item")

type echoCall struct {
	guardtest.HTTPCall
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
	guardtest.Run(t, guardtest.Framework{User: user, Repeats: true, Serve: func(t *testing.T, app guardtest.App) string {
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
			call := &echoCall{HTTPCall: guardtest.HTTPCall{Writer: c.Response(), Request: c.Request()}, c: c}
			app.Handle(call)
			return call.err
		}, route...)
		return guardtest.Listen(t, e)
	}})
}

func TestEchoErrorAfterASuccessHasBegunIsACutOff(t *testing.T) {
	guard := newGuard(t, idemhttp.Options{})
	e := echo.New()
	e.Use(idemecho.Middleware(guard))
	e.POST("/half", func(c *echo.Context) error { return c.Stream(http.StatusOK, "text/plain", halfABody()) })
	e.POST("/logged", func(c *echo.Context) error { return errors.Join(c.String(http.StatusNotFound, rand.Text()), errNoItem) })
	url := guardtest.Listen(t, e)
	testkit.Post(t, url+"/half", "a", "").WantRefusal(t, 502, "outcome-unknown", false)
	first := testkit.Post(t, url+"/logged", "b", "").WantFresh(t, 404)
	testkit.Post(t, url+"/logged", "b", "").WantReplayOf(t, first)
}

func TestRequiredAppliesToADeleteRoute(t *testing.T) {
	guard := newGuard(t, idemhttp.Options{Required: true})
	router := echo.New()
	router.DELETE("/items/:id", func(c *echo.Context) error { return c.NoContent(http.StatusNoContent) }, idemecho.Middleware(guard))
	url := guardtest.Listen(t, router)
	send := func(headers ...string) testkit.Answer {
		return testkit.Send(testkit.Client(), testkit.NewRequest(t.Context(), "DELETE", url+"/items/7", "", headers...))
	}
	send().WantRefusal(t, 400, "key-missing", false)
	send("Idempotency-Key: k").WantFresh(t, 204)
}

func newGuard(t *testing.T, options idemhttp.Options) *idemhttp.Guard {
	t.Helper()
	instance := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{})
	return testkit.Must(idemhttp.New(instance.Engine, options))
}

func halfABody() io.Reader {
	return io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
}
