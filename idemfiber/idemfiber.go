// Package idemfiber is the middleware of package idemhttp for Fiber v3, with all its strategies and locks.
//
// An error that the handler of a protected request returns goes to the app's ErrorHandler at once, so that its
// response is stored. Middleware further out sees that response, and no error. The handler's run context is c.Context().
package idemfiber

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/gofiber/fiber/v3"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/httpcore"
	"github.com/idem/idem/internal/httpguard"
)

// Middleware guards the handlers that follow it. For a path: source it must be on the route itself.
func Middleware(guard *idemhttp.Guard) fiber.Handler {
	adapted := guard.ForAdapter()
	return func(c fiber.Ctx) error {
		if httpcore.IsSafe(c.Method()) {
			return c.Next()
		}
		call, _ := calls.Get().(*call)
		call.c, call.guard, call.ctx, call.writer.response = c, adapted, c.Context(), c.Response()
		if call.x.Protects(adapted.Core, &call.view) {
			return call.protect()
		}
		dropsRelease := httpguard.DropsRelease(call.ctx)
		call.release()
		err := c.Next()
		if dropsRelease && !isTakenOver(c) {
			c.Response().Header.Del(httpcore.ReleaseHeader)
		}
		return err
	}
}

// call is what one request needs and its handler never sees, so it can be reused.
type call struct {
	view
	x      httpcore.Exchange
	writer writer
}

var calls = sync.Pool{New: func() any { return &call{writer: writer{header: http.Header{}}} }}

func (call *call) release() {
	call.view = view{}
	call.writer.reset()
	calls.Put(call)
}

func (call *call) end() {
	if call.lent != nil {
		_ = call.lent.Close() // it cannot fail
	}
	call.x.Close()
	call.release()
}

func (call *call) protect() error {
	c, x, handedOver := call.c, &call.x, false
	defer func() {
		if !handedOver {
			call.end()
		}
	}()
	action, err := x.Begin()
	switch action {
	case httpcore.Pass:
		call.lendBody(x.Body())
		return c.Next()
	case httpcore.Replay:
		var w http.ResponseWriter = call.writer.start()
		if x.LargeReplay() {
			w = &replayWriter{&call.writer, c.RequestCtx().Conn()}
		}
		err = x.Replay(w)
		if call.writer.header["Trailer"] != nil { // a body of known length has none, so they go as headers
			c.Response().Header.Del("Trailer")
		}
	case httpcore.Run:
		if err = call.run(); errors.Is(err, errStreams) {
			handedOver = true
			call.stream()
			return nil
		} else if err == nil || errors.Is(err, errTakenOver) {
			return nil
		}
		call.writer.restore(x.Outer)
	case httpcore.Refuse:
	}
	if errors.Is(err, httpcore.ErrCutOff) {
		return c.Drop()
	} else if err != nil {
		call.guard.Refuse(call.writer.start(), call.described(), x.Refusal(err))
	}
	return nil
}

var (
	errStreams   = errors.New("the body is yet to be written")
	errTakenOver = errors.New("the handler has timed out, or has taken the connection")
)

// isTakenOver reports whether the response is out of reach. After Fiber's timeout the handler may still be writing to it.
func isTakenOver(c fiber.Ctx) bool {
	return c.IsAbandoned() || c.RequestCtx().Hijacked()
}

// isClosed finds out whether the handler has called Drop or End. The server sets its own deadline later.
func isClosed(conn net.Conn) bool {
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn, *tls.Conn:
		return errors.Is(conn.SetWriteDeadline(time.Time{}), net.ErrClosed)
	}
	return false
}

// run calls the handlers. A whole response stays where it is, and is only recorded.
func (call *call) run() (err error) {
	c, x, settled := call.c, &call.x, false
	x.Outer = call.writer.fields(x.Outer)
	defer func() {
		if !settled {
			c.SetContext(call.ctx)
			err = x.Crashed(recover())
		}
	}()
	call.lendBody(x.Body())
	c.SetContext(x.Run.Context())
	if err := c.Next(); err != nil && c.App().ErrorHandler(c, err) != nil {
		_ = c.SendStatus(http.StatusInternalServerError) // as Fiber does; it cannot fail
	}
	if isTakenOver(c) || isClosed(c.RequestCtx().Conn()) {
		settled = true
		_ = x.Run.Abandon(errTakenOver) // Fiber answers
		return errTakenOver
	}
	c.SetContext(call.ctx)
	response := c.Response()
	if response.IsBodyStream() {
		settled = true
		return errStreams
	}
	status, body := response.StatusCode(), response.Body()
	x.Fields = call.writer.fields(x.Fields)
	if x.RecordFields(status, response.Header.Del); httpcore.BodyAllowed(status) {
		x.RecordBody(body)
	}
	// Fiber cannot tell silence from an empty 200, which is no answer from a handler that was told to stop.
	err = x.Settle(nil, status == http.StatusOK && len(body) == 0)
	settled = true
	return err
}

// TokenHandler is [idemhttp.Guard.TokenHandler].
func TokenHandler(guard *idemhttp.Guard) fiber.Handler {
	handler := guard.TokenHandler()
	return func(c fiber.Ctx) error {
		w, r := writer{response: c.Response(), header: http.Header{}}, Request(c)
		handler.ServeHTTP(w.start(), r)
		return nil
	}
}
