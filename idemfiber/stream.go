package idemfiber

import (
	"errors"
	"io"
	"net"
	"net/http"
	"reflect"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/idem/idem/internal/httpcore"
	"github.com/idem/idem/internal/httpguard"
)

// stream records a body that Fiber would write only after the handlers have returned. It returns when the
// response may start. A goroutine then feeds the body to the server, settles the record and ends the call.
func (call *call) stream() {
	x, w, r := &call.x, call.writer.start(), call.described()
	source, status := takeStream(w.response), w.response.StatusCode()
	if size := source.Header.ContentLength(); size >= 0 {
		w.header["Content-Length"] = []string{strconv.Itoa(size)}
	}
	flow := &flow{writer: w, conn: call.c.RequestCtx().Conn(), started: make(chan struct{})}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer call.end()
		err := httpguard.Capture(x, flow, func(w http.ResponseWriter) {
			w.WriteHeader(status)
			if source.BodyWriteTo(flushing{w}) != nil {
				panic(http.ErrAbortHandler)
			}
		})
		if err != nil && !errors.Is(err, httpcore.ErrCutOff) {
			call.guard.Refuse(w, r, x.Refusal(err))
		}
		flow.end(err)
	}()
	select {
	case <-flow.started:
	case <-ended:
	}
}

// takeStream moves the body's stream to a response of its own. fasthttp has no way to let go of one without closing it.
func takeStream(response *fasthttp.Response) *fasthttp.Response {
	source := new(fasthttp.Response)
	reflect.ValueOf(source).Elem().Set(reflect.ValueOf(response).Elem())
	*response = fasthttp.Response{ImmediateHeaderFlush: source.ImmediateHeaderFlush}
	source.Header.CopyTo(&response.Header)
	return source
}

// flushing passes on each part as it comes, as the server would.
type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(part []byte) (int, error) {
	defer http.NewResponseController(f.w).Flush() //nolint:errcheck // the client has gone
	return f.w.Write(part)
}

// flow is a writer whose body goes to the server through a pipe.
type flow struct {
	*writer
	conn    net.Conn
	started chan struct{}
	pipe    *io.PipeWriter
}

func (f *flow) WriteHeader(status int) {
	size, err := strconv.Atoi(f.header.Get("Content-Length"))
	if err != nil {
		size = -1
	}
	f.writer.WriteHeader(status)
	var body *io.PipeReader
	body, f.pipe = io.Pipe()
	f.response.SetBodyStream(body, size)
	close(f.started)
}

func (f *flow) Write(part []byte) (int, error) { return f.pipe.Write(part) }

// SetWriteDeadline frees a write that is stuck on its client, once the work is cancelled.
func (f *flow) SetWriteDeadline(time.Time) error { return f.pipe.CloseWithError(httpcore.ErrCutOff) }

func (f *flow) end(err error) {
	if f.pipe == nil {
		return
	}
	if err != nil && f.conn != nil {
		_ = f.conn.Close() // compression further out would end the body cleanly
	}
	_ = f.pipe.CloseWithError(err) // it cannot fail
}
