// Package idemfiber is the middleware of package idemhttp for Fiber v3, with all its strategies and locks.
//
// If the handler of a protected request returns an error, the error goes to the app's ErrorHandler at once, so that
// the response to it is stored. Outer middleware sees that response, and no error. The handler's context is c.Context().
package idemfiber

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/gofiber/fiber/v3"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemhttp/adapter"
)

// Middleware guards the handlers that follow it. If the guard has a path: source, the middleware must be on the route itself.
func Middleware(guard *idemhttp.Guard) fiber.Handler {
	adapted := guard.ForAdapter()
	return func(c fiber.Ctx) error {
		if adapter.IsSafe(c.Method()) {
			return c.Next()
		}
		call, _ := calls.Get().(*state)
		call.c, call.ctx = c, c.Context()
		call.writer.response, call.writer.conn = c.Response(), c.RequestCtx().Conn()
		call.exchange = adapted.Open(&call.view)
		if call.exchange != nil {
			return call.protect()
		}
		ctx, end := adapted.Pass(call.ctx)
		call.release()
		if end != nil {
			defer end()
			c.SetContext(ctx)
		}
		err := c.Next()
		if adapter.DropsRelease(ctx) && !isTakenOver(c) {
			c.Response().Header.Del(idemhttp.ReleaseHeader)
		}
		return err
	}
}

// state is what the middleware knows about one request. The handler never sees it, so it can be reused. It implements [adapter.Handler].
type state struct {
	view
	exchange adapter.Exchange
	work     context.Context // that of the handlers
	writer   writer
	// outer and fields are the response's headers before and after the handlers.
	outer, fields []adapter.Field
	takenOver     bool
}

var calls = sync.Pool{New: func() any { return &state{writer: writer{header: http.Header{}}} }}

func (call *state) release() {
	call.writer.reset()
	*call = state{writer: call.writer, outer: call.outer[:0], fields: call.fields[:0]}
	calls.Put(call)
}

func (call *state) end() {
	call.exchange.Close()
	call.release()
}

// protect carries out what the guard decides about the request.
func (call *state) protect() error {
	c, x, streams := call.c, call.exchange, false
	defer func() {
		if !streams {
			call.end()
		}
	}()
	action, err := x.Execute(call)
	switch action {
	case adapter.Pass:
		call.restoreBody()
		return c.Next()
	case adapter.Replay:
		err = x.Replay(call.writer.start())
		if call.writer.header["Trailer"] != nil { // a body of known length has no trailers, so they go as headers
			c.Response().Header.Del("Trailer")
		}
	case adapter.Stream:
		streams = true
		call.stream()
		return nil
	}
	switch {
	case err == nil || call.takenOver: // Fiber answers a request that it has taken over
	case errors.Is(err, adapter.ErrCutOff):
		return c.Drop()
	default:
		x.Refuse(call.writer.start(), err)
	}
	return nil
}

// Run calls the handlers. Fiber goes through them only once, so every report is final.
func (call *state) Run(ctx context.Context) (report idem.Report) {
	returned := false
	defer func() {
		if !returned {
			call.c.SetContext(call.ctx)
			report = call.exchange.Crashed(recover())
		}
	}()
	report = call.runHandlers(ctx)
	report.Final, returned = true, true
	return report
}

// runHandlers calls the handlers and records their response. A complete response stays in Fiber's own buffer, from which it is sent.
func (call *state) runHandlers(ctx context.Context) idem.Report {
	c := call.c
	call.work, call.outer = ctx, call.writer.fields(call.outer)
	call.restoreBody()
	c.SetContext(ctx)
	err := c.Next()
	if err != nil {
		err = c.App().ErrorHandler(c, err)
	}
	if err != nil {
		_ = c.SendStatus(http.StatusInternalServerError) // as Fiber does; it cannot fail
	}
	call.takenOver = isTakenOver(c) || isClosed(c.RequestCtx().Conn())
	if call.takenOver {
		return idem.Report{Outcome: idem.WorkUncertain, Err: errors.New("the handler has timed out, or has taken the connection")}
	}
	c.SetContext(call.ctx)
	response := c.Response()
	if response.IsBodyStream() {
		return idem.Report{Outcome: idem.WorkContinues}
	}
	call.fields = call.writer.fields(call.fields)
	response.Header.Del(idemhttp.ReleaseHeader)
	return call.exchange.Record(adapter.Response{Status: response.StatusCode(), Outer: call.outer, Fields: call.fields, Body: response.Body()})
}

// Discard drops the handlers' response, unless the response has been taken over.
func (call *state) Discard() {
	if !call.takenOver {
		call.writer.restore(call.outer)
	}
}

// restoreBody gives the handlers the guard's copy of a body that came as a stream, since the guard has read the stream.
func (call *state) restoreBody() {
	if call.streamed {
		body, size := call.exchange.Body()
		call.c.Request().SetBodyStream(body, int(size))
	}
}

// isTakenOver reports whether the middleware must not touch the response, because the connection was
// hijacked or Fiber's timeout has fired. After a timeout the handler may still be writing to the response.
func isTakenOver(c fiber.Ctx) bool {
	return c.IsAbandoned() || c.RequestCtx().Hijacked()
}

// isClosed reports whether the handler has closed the connection with Drop or End. It finds out by clearing
// the write deadline, which does no harm, because the server sets its own deadline later.
func isClosed(conn net.Conn) bool {
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn, *tls.Conn:
		return errors.Is(conn.SetWriteDeadline(time.Time{}), net.ErrClosed)
	}
	return false
}

// TokenHandler answers each request with a new form token, as [idemhttp.Guard.TokenHandler] does.
func TokenHandler(guard *idemhttp.Guard) fiber.Handler {
	handler := guard.TokenHandler()
	return func(c fiber.Ctx) error {
		w, r := writer{response: c.Response(), header: http.Header{}}, Request(c)
		handler.ServeHTTP(w.start(), r)
		return nil
	}
}
