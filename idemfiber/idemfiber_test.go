package idemfiber_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/compress"
	"github.com/gofiber/fiber/v3/middleware/logger"
	"github.com/gofiber/fiber/v3/middleware/recover"
	"github.com/gofiber/fiber/v3/middleware/requestid"
	"github.com/gofiber/fiber/v3/middleware/timeout"

	"github.com/idem/idem"
	"github.com/idem/idem/idemfiber"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemhttp/guardtest"
	"github.com/idem/idem/internal/testkit"
)

var errNoItem = errors.New("no such item")

type fiberCall struct {
	c   fiber.Ctx
	err error
}

func (f *fiberCall) Context() context.Context     { return f.c.Context() }
func (f *fiberCall) AddHeader(name, value string) { f.c.Response().Header.Add(name, value) }
func (f *fiberCall) NotFound()                    { f.err = errNoItem }
func (f *fiberCall) Send(status int, body string) { f.err = f.c.Status(status).SendString(body) }

func (f *fiberCall) Body() []byte {
	if f.c.Request().IsBodyStream() {
		return testkit.Must(io.ReadAll(f.c.Request().BodyStream()))
	}
	return f.c.Body()
}

func (f *fiberCall) Stream(contentType string, write func(func(string)) error) {
	f.c.Set("Content-Type", contentType)
	body, pipe := io.Pipe()
	go func() { pipe.CloseWithError(write(func(part string) { _, _ = io.WriteString(pipe, part) })) }()
	f.err = f.c.SendStream(body)
}

func listenFiber(t *testing.T, app *fiber.App) string {
	t.Helper()
	socket := testkit.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	go func() { _ = app.Listener(socket, fiber.ListenConfig{DisableStartupMessage: true}) }() // it ends with the socket
	t.Cleanup(func() { _, _ = app.Shutdown(), socket.Close() })
	return "http://" + socket.Addr().String()
}

func TestFiber(t *testing.T) {
	user := idemfiber.FromContext(func(c fiber.Ctx) string { return fiber.Locals[string](c, "user") })
	for name, config := range map[string]fiber.Config{"default": {}, "streaming": {StreamRequestBody: true, BodyLimit: 1 << 10, UnescapePath: true}} {
		config.ErrorHandler = func(c fiber.Ctx, _ error) error { return c.Status(http.StatusNotFound).SendString(rand.Text()) }
		t.Run(name, func(t *testing.T) {
			guardtest.Run(t, guardtest.Framework{User: user, CompressionHidesErrors: true, Serve: func(t *testing.T, app guardtest.App) string {
				router := fiber.New(config)
				router.Use(logger.New(logger.Config{Stream: io.Discard}), recover.New(), requestid.New(), func(c fiber.Ctx) error {
					c.Locals("user", c.Get("X-User"))
					return c.Next()
				})
				first, second := compress.New(), idemfiber.Middleware(app.Guard)
				if app.CompressInside {
					first, second = second, first
				}
				router.Post("/tokens", idemfiber.TokenHandler(app.Guard))
				router.All("/items/:id", first, second, func(c fiber.Ctx) error {
					call := &fiberCall{c: c}
					app.Handle(call)
					return call.err
				})
				return listenFiber(t, router)
			}})
		})
	}
}

func TestFibersTimeoutDoesNotFreeTheKeyOfWorkThatGoesOn(t *testing.T) {
	guard := newGuard(t, idemhttp.Options{})
	var runs atomic.Int32
	router, finish := fiber.New(), make(chan struct{})
	defer close(finish)
	router.Post("/", idemfiber.Middleware(guard), timeout.New(func(fiber.Ctx) error {
		runs.Add(1)
		<-finish
		return nil
	}, timeout.Config{Timeout: 50 * time.Millisecond}))
	url := listenFiber(t, router)
	testkit.Post(t, url, "k", "{}").WantFresh(t, 503)
	testkit.Post(t, url, "k", "{}").WantRefusal(t, 500, "outcome-unknown", false)
	testkit.Eventually(t, "the one run", func() bool { return runs.Load() == 1 })
}

func TestFiberTakesHeadersInAnyCaseAndNoCutOffStream(t *testing.T) {
	guard := newGuard(t, idemhttp.Options{})
	router := fiber.New(fiber.Config{DisableHeaderNormalizing: true, StreamRequestBody: true, BodyLimit: 16})
	router.Post("/", idemfiber.Middleware(guard), func(c fiber.Ctx) error { return c.Status(http.StatusCreated).SendString(rand.Text()) })
	address := strings.TrimPrefix(listenFiber(t, router), "http://")
	send := func(headers string, declared, sent int) string {
		conn, _ := testkit.Must(new(net.Dialer).DialContext(t.Context(), "tcp", address)).(*net.TCPConn)
		defer conn.Close()
		fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n%s\r\n\r\n%s", declared, headers, strings.Repeat("x", sent))
		testkit.Check(conn.CloseWrite())
		return string(testkit.Must(io.ReadAll(conn)))
	}
	for _, step := range []struct {
		headers string
		sent    int
		want    string
	}{
		{"idempotency-key: k", 50_000, "body-incomplete"},
		{"idempotency-key: k", 100_000, "201 Created"},
		{"IDEMPOTENCY-KEY: k", 100_000, "Idempotent-Replayed: true"},
		{"idempotency-key: k\r\nauthorization: eve", 100_000, "caller-mismatch"},
	} {
		if answer := send(step.headers, 100_000, step.sent); !strings.Contains(answer, step.want) {
			t.Errorf("want %s, got %s", step.want, answer)
		}
	}
}

func TestFiberHandlerThatClosesTheConnectionStoresNothing(t *testing.T) {
	guard := newGuard(t, idemhttp.Options{})
	router := fiber.New()
	router.Use(idemfiber.Middleware(guard))
	router.Post("/drop", func(c fiber.Ctx) error { return c.Drop() })
	router.Post("/end", func(c fiber.Ctx) error { return c.End() })
	url := listenFiber(t, router)
	for _, path := range []string{"/drop", "/end"} {
		testkit.Post(t, url+path, path, "")
		testkit.Post(t, url+path, path, "").WantRefusal(t, 500, "outcome-unknown", false)
	}
}

func TestFiberStreamsEnd(t *testing.T) {
	guard := newGuard(t, idemhttp.Options{Policy: idem.Policy{Timeout: time.Second}, Buffers: idemhttp.Buffers{MaxMemoryBytes: 100 << 10}})
	router, stopped, proceed := fiber.New(), make(chan struct{}), make(chan struct{})
	router.Post("/events", idemfiber.Middleware(guard), func(c fiber.Ctx) error {
		c.Set("Content-Type", "text/event-stream")
		return c.SendStreamWriter(func(w *bufio.Writer) {
			for ; w.Flush() == nil; time.Sleep(time.Millisecond) {
				fmt.Fprintln(w, "data: 1")
			}
			close(stopped)
		})
	})
	router.Post("/late", timeout.New(func(c fiber.Ctx) error { return c.Next() }, timeout.Config{Timeout: 50 * time.Millisecond}), idemfiber.Middleware(guard), func(c fiber.Ctx) error {
		return c.SendStreamWriter(func(w *bufio.Writer) {
			<-proceed
			fmt.Fprint(w, strings.Repeat("x", 200<<10))
		})
	})
	router.Post("/small", idemfiber.Middleware(guard), func(fiber.Ctx) error { return nil })
	url := listenFiber(t, router)
	if answer := testkit.Post(t, url+"/events", "a", ""); answer.Err == nil {
		t.Error("an endless stream was finished cleanly")
	}
	<-stopped
	testkit.Post(t, url+"/late", "b", "").WantFresh(t, 503)
	close(proceed)
	testkit.Eventually(t, "the stream's buffer to be freed", func() bool { return testkit.Post(t, url+"/late", "b", "").Code() != "in-progress" })
	testkit.Eventually(t, "room for another request", func() bool { return testkit.Post(t, url+"/small", rand.Text(), "").Status == 200 })
}

func TestFiberStreamedRequestReachesTheHandlerHoweverItIsRead(t *testing.T) {
	guard := newGuard(t, idemhttp.Options{})
	router := fiber.New(fiber.Config{StreamRequestBody: true})
	router.Post("/form", func(c fiber.Ctx) error { c.FormValue("csrf"); return c.Next() }, idemfiber.Middleware(guard), func(c fiber.Ctx) error {
		return c.SendString(c.FormValue("amount"))
	})
	router.Post("/echo", idemfiber.Middleware(guard), func(c fiber.Ctx) error { return c.SendStream(c.Request().BodyStream()) })
	url := listenFiber(t, router)
	chunked := func(path, amount string) testkit.Answer {
		body := "--b\r\nContent-Disposition: form-data; name=amount\r\n\r\n" + amount + "\r\n--b--\r\n"
		r := testkit.NewRequest(t.Context(), "POST", url+path, body, "Idempotency-Key: "+path, "Content-Type: multipart/form-data; boundary=b")
		r.ContentLength = -1
		return testkit.Send(testkit.Client(), r)
	}
	for _, path := range []string{"/form", "/echo"} {
		first := chunked(path, "500").WantFresh(t, 200).WantText(t, "500")
		chunked(path, "500").WantReplayOf(t, first)
		chunked(path, "900").WantRefusal(t, 422, "key-reused", false)
	}
}

func TestFiberReplayToAStalledClientStaysWithinTheBudget(t *testing.T) {
	const size = 12 << 20 // more than a socket takes in
	buffers := idemhttp.Buffers{MaxMemoryBytes: 1, MaxSpoolBytes: size + 1<<20}
	engine := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{})
	router := fiber.New()
	router.Use(idemfiber.Middleware(testkit.Must(idemhttp.New(engine.Engine, idemhttp.Options{MaxResponseBytes: size, Buffers: buffers}))))
	router.Post("/", func(c fiber.Ctx) error { return c.SendString(strings.Repeat(c.Get("Idempotency-Key"), size)) })
	url := listenFiber(t, router)
	testkit.Post(t, url, "a", "").WantFresh(t, 200)
	first := testkit.Post(t, url, "b", "").WantFresh(t, 200)
	stalled := testkit.Must(testkit.Client().Do(testkit.NewRequest(t.Context(), "POST", url, "", "Idempotency-Key: a")))
	testkit.Post(t, url, "b", "").WantReplayOf(t, first)
	if answer := testkit.Read(stalled); answer.Err == nil || !engine.Logs.Has("a slow client was cut off") {
		t.Errorf("the stalled client got %d bytes and %v", len(answer.Body), answer.Err)
	}
}

func TestRequiredAppliesToADeleteRoute(t *testing.T) {
	guard := newGuard(t, idemhttp.Options{Required: true})
	router := fiber.New()
	router.Delete("/items/:id", idemfiber.Middleware(guard), func(c fiber.Ctx) error { return c.SendStatus(http.StatusNoContent) })
	url := listenFiber(t, router)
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
