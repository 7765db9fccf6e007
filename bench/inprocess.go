//go:build unix

package main

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/idempotency"
	"github.com/valyala/fasthttp"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/storeurl"
)

const keyHeader = "Idempotency-Key"

var handlerBuffers = sync.Pool{New: func() any { return new([512]byte) }}

// ServeHTTP reads the whole body, as a real handler would.
func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	buffer, _ := handlerBuffers.Get().(*[512]byte)
	defer handlerBuffers.Put(buffer)
	must(io.ReadFull(r.Body, buffer[:len(standardRequest)]))
	if r.ContentLength > int64(len(standardRequest)) {
		must(io.Copy(io.Discard, r.Body))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	must(w.Write(s.work(buffer[len(standardRequest):][:0], buffer[:])))
}

// directWriter is a response writer with no connection behind it.
type directWriter struct {
	header http.Header
	status int
	body   []byte
}

func (w *directWriter) Header() http.Header    { return w.header }
func (w *directWriter) WriteHeader(status int) { w.status = status }
func (w *directWriter) Write(part []byte) (int, error) {
	w.body = append(w.body, part...)
	return len(part), nil
}

// httpSenders call a handler directly, so that the network does not drown what is measured.
func httpSenders(handler http.Handler) func() sender {
	return func() sender {
		var body bytes.Reader
		w, keys := &directWriter{header: http.Header{}}, make([]string, 1)
		r := httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/payments", io.NopCloser(&body))
		for name, value := range sentHeaders {
			r.Header.Set(name, value)
		}
		r.Header[keyHeader] = keys
		return func(key string, content []byte) (int, []byte) {
			clear(w.header)
			body.Reset(content)
			keys[0], r.ContentLength, w.body = key, int64(len(content)), w.body[:0]
			handler.ServeHTTP(w, r)
			return w.status, w.body
		}
	}
}

func bareHTTP() side {
	s := &service{}
	return side{service: s, newSender: httpSenders(s), unguarded: true, close: func() {}}
}

func openStore(url string) storeurl.Store {
	return must(must(storeurl.Parse(url)).Open(context.Background(), slog.New(slog.DiscardHandler)))
}

// guardedHTTP is idem on its defaults. It closes the store.
func guardedHTTP(store storeurl.Store) side { return guardedWith(store, idem.Options{}) }

func guardedWith(store storeurl.Store, options idem.Options) side {
	s, engine := &service{}, must(idem.New(store, options))
	guard := must(idemhttp.New(engine, idemhttp.Options{}))
	return side{service: s, newSender: httpSenders(guard.Wrap(s)), close: func() {
		check(engine.Shutdown(context.Background()))
		check(store.Close())
	}}
}

func fiberSide(middleware ...fiber.Handler) side {
	s, app := &service{}, fiber.New()
	for _, handler := range middleware {
		app.Use(handler)
	}
	app.Post("/payments", func(c fiber.Ctx) error {
		var buffer [256]byte
		c.Set("Content-Type", "application/json")
		c.Status(http.StatusCreated).Response().SetBody(s.work(buffer[:0], c.BodyRaw()))
		return nil
	})
	handler := app.Handler()
	return side{service: s, unguarded: len(middleware) == 0, close: func() {}, newSender: func() sender {
		var c fasthttp.RequestCtx
		c.Request.Header.SetMethod(http.MethodPost)
		c.Request.SetRequestURI("http://example.com/payments")
		for name, value := range sentHeaders {
			c.Request.Header.Set(name, value)
		}
		return func(key string, content []byte) (int, []byte) {
			c.Response.Reset()
			c.ResetUserValues()
			c.Request.Header.Set(keyHeader, key)
			c.Request.SetBodyRaw(content)
			handler(&c)
			return c.Response.StatusCode(), c.Response.Body()
		}
	}}
}

// guardedFiber is Fiber's middleware on its default storage. That storage cannot
// be closed from outside, so it is only measured in a process of its own.
func guardedFiber() side {
	return fiberSide(idempotency.New(idempotency.Config{KeyHeader: keyHeader}))
}
