package idemfiber

import (
	"io"
	"net"
	"net/http"
	"slices"
	"unsafe"

	"github.com/valyala/fasthttp"

	"github.com/idem/idem/internal/httpcore"
)

// writer is Fiber's response as an http.ResponseWriter, for replays and refusals.
type writer struct {
	response *fasthttp.Response
	header   http.Header
	sent     bool
	before   []httpcore.Field // what the response had at the start

	// Copies of the response's headers, which are valid until reset.
	text   []byte
	values []string
}

func (w *writer) reset() {
	clear(w.header)
	w.response, w.before, w.text, w.values = nil, w.before[:0], w.text[:0], w.values[:0]
}

func (w *writer) keep(text []byte) string {
	start := len(w.text)
	w.text = append(w.text, text...)
	return unsafe.String(unsafe.SliceData(w.text[start:]), len(text))
}

// fields appends the response's headers, apart from the length, which the server works out.
func (w *writer) fields(dst []httpcore.Field) []httpcore.Field {
	for key, value := range w.response.Header.All() {
		name := http.CanonicalHeaderKey(w.keep(key))
		if name == "Content-Length" {
			continue
		}
		w.values = append(w.values, w.keep(value))
		line := slices.Clip(w.values[len(w.values)-1:])
		if i := slices.IndexFunc(dst, func(field httpcore.Field) bool { return field.Name == name }); i >= 0 {
			dst[i].Values = append(dst[i].Values, line...)
		} else {
			dst = append(dst, httpcore.Field{Name: name, Values: line})
		}
	}
	return dst
}

func (w *writer) start() *writer {
	w.before, w.sent = w.fields(w.before[:0]), false
	w.show(w.before)
	return w
}

func (w *writer) show(fields []httpcore.Field) {
	clear(w.header)
	for _, field := range fields {
		w.header[field.Name] = field.Values
	}
}

// restore drops all that the handler has made of the response.
func (w *writer) restore(outer []httpcore.Field) {
	w.start().show(outer)
	w.WriteHeader(http.StatusOK)
}

func (w *writer) Header() http.Header { return w.header }

// WriteHeader changes only the headers that differ.
func (w *writer) WriteHeader(status int) {
	w.sent = true
	w.response.SetStatusCode(status)
	w.response.SetBody(nil)
	target := &w.response.Header
	for _, field := range w.before {
		if values := w.header[field.Name]; slices.Equal(values, field.Values) {
			delete(w.header, field.Name)
		} else if field.Name != contentType || len(values) == 0 {
			target.Del(field.Name)
		}
	}
	for name, values := range w.header {
		for _, value := range values {
			switch name {
			case contentType:
				target.SetContentType(value)
			case httpcore.ReplayedHeader: // which spares fasthttp a look at its spelling
				target.SetCanonical(replayedHeader, []byte(value))
			default:
				target.Add(name, value)
			}
		}
	}
}

const contentType = "Content-Type"

var replayedHeader = []byte(httpcore.ReplayedHeader)

func (w *writer) Write(part []byte) (int, error) {
	if !w.sent {
		w.WriteHeader(http.StatusOK)
	}
	w.response.AppendBody(part)
	return len(part), nil
}

// replayWriter lets the server read a large replay from where the guard keeps it.
type replayWriter struct {
	*writer
	conn net.Conn
}

// TakeBody implements [httpcore.BodyTaker].
func (w *replayWriter) TakeBody(body io.ReadCloser, size int64) (disconnect func()) {
	w.response.SetBodyStream(body, int(size))
	conn := w.conn
	return func() {
		if conn != nil {
			_ = conn.Close() // it may be closed already
		}
	}
}
