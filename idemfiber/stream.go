package idemfiber

import (
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/idem/idem/idemhttp/adapter"
)

// stream records a body that Fiber would write only after the handlers have returned. It returns when the
// response may start. A goroutine then feeds the body to the server, settles the record and ends the call.
func (call *state) stream() {
	x, w := call.exchange, call.writer.start()
	call.Describe() // a refusal needs that copy of the request after Fiber has reused its context
	source, status := takeStream(w.response), w.response.StatusCode()
	if size := source.Header.ContentLength(); size >= 0 {
		w.header["Content-Length"] = []string{strconv.Itoa(size)}
	}
	c, work, ended := call.c, call.work, make(chan struct{})
	piped := &pipeWriter{writer: w, work: work, started: make(chan struct{})}
	go func() {
		defer close(ended)
		defer call.end()
		err := x.Stream(piped, call.outer, func(w http.ResponseWriter) adapter.Ending {
			w.WriteHeader(status)
			if err := source.BodyWriteTo(flushing{w, work}); err != nil {
				panic(http.ErrAbortHandler) // whatever feeds the stream may still be at work
			}
			return adapter.Answered
		})
		if err != nil && !errors.Is(err, adapter.ErrCutOff) {
			x.Refuse(w, err)
		}
		piped.end(err)
	}()
	select {
	case <-piped.started:
		if isTakenOver(c) { // nobody will read the pipe
			_ = piped.pipe.Close() // it cannot fail
		}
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

// flushing flushes each part of a stream at once, as the server would. It fails once the work is
// cancelled, because a failed write is the only way to tell a stream to stop.
type flushing struct {
	w    http.ResponseWriter
	work context.Context
}

func (f flushing) Write(part []byte) (int, error) {
	if err := f.work.Err(); err != nil {
		return 0, err
	}
	defer http.NewResponseController(f.w).Flush() //nolint:errcheck // the client has gone
	return f.w.Write(part)
}

// pipeWriter is a response writer whose body goes to the server through a pipe.
type pipeWriter struct {
	*writer
	work    context.Context
	slow    *time.Timer
	started chan struct{}
	pipe    *io.PipeWriter
}

func (f *pipeWriter) WriteHeader(status int) {
	size, err := strconv.Atoi(f.header.Get("Content-Length"))
	if err != nil {
		size = -1
	}
	f.writer.WriteHeader(status)
	var body *io.PipeReader
	body, f.pipe = io.Pipe()
	f.response.SetBodyStream(body, size)
	if f.work.Err() != nil { // the run is settled, so no run timeout will end a write to a client that does not read
		f.slow = time.AfterFunc(adapter.SlowClientTime, func() { _ = f.SetWriteDeadline(time.Now()) })
	}
	close(f.started)
}

func (f *pipeWriter) Write(part []byte) (int, error) { return f.pipe.Write(part) }

// SetWriteDeadline frees a write that is stuck on its client, once the work is cancelled.
func (f *pipeWriter) SetWriteDeadline(time.Time) error {
	return f.pipe.CloseWithError(adapter.ErrCutOff)
}

func (f *pipeWriter) end(err error) {
	if f.pipe == nil {
		return
	}
	if f.slow != nil {
		f.slow.Stop()
	}
	if err != nil && f.conn != nil {
		_ = f.conn.Close() // otherwise outer compression middleware would end the body cleanly
	}
	_ = f.pipe.CloseWithError(err) // it cannot fail
}
