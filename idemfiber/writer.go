package idemfiber

import (
	"io"
	"net"
	"net/http"
	"slices"
	"unsafe"

	"github.com/valyala/fasthttp"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemhttp/adapter"
)

// writer presents Fiber's response as an http.ResponseWriter, for replays and refusals.
type writer struct {
	response *fasthttp.Response
	conn     net.Conn
	header   http.Header
	sent     bool
	before   []adapter.Field // what the response had at the start

	// These hold copies of the response's headers, which are valid until reset.
	text   []byte
	values []string
}

func (w *writer) reset() {
	clear(w.header)
	*w = writer{header: w.header, before: w.before[:0], text: w.text[:0], values: w.values[:0]}
}

func (w *writer) keep(text []byte) string {
	start := len(w.text)
	w.text = append(w.text, text...)
	return unsafe.String(unsafe.SliceData(w.text[start:]), len(text))
}

// fields appends the response's headers, apart from the length, which the server works out.
func (w *writer) fields(dst []adapter.Field) []adapter.Field {
	for key, value := range w.response.Header.All() {
		name := http.CanonicalHeaderKey(w.keep(key))
		if name == "Content-Length" {
			continue
		}
		w.values = append(w.values, w.keep(value))
		line := slices.Clip(w.values[len(w.values)-1:])
		if i := slices.IndexFunc(dst, func(field adapter.Field) bool { return field.Name == name }); i >= 0 {
			dst[i].Values = append(dst[i].Values, line...)
		} else {
			dst = append(dst, adapter.Field{Name: name, Values: line})
		}
	}
	return dst
}

func (w *writer) start() *writer {
	w.before, w.sent = w.fields(w.before[:0]), false
	w.setHeader(w.before)
	return w
}

func (w *writer) setHeader(fields []adapter.Field) {
	clear(w.header)
	for _, field := range fields {
		w.header[field.Name] = field.Values
	}
}

// restore drops the handler's response, and leaves only the headers that outer middleware had set.
func (w *writer) restore(outer []adapter.Field) {
	w.start().setHeader(outer)
	w.WriteHeader(http.StatusOK)
}

func (w *writer) Header() http.Header { return w.header }

// WriteHeader copies the status and the headers to Fiber's response. It touches only the headers that have changed.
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
			case idemhttp.ReplayedHeader: // SetCanonical saves fasthttp from normalising the name
				target.SetCanonical(replayedHeader, []byte(value))
			default:
				target.Add(name, value)
			}
		}
	}
}

const contentType = "Content-Type"

var replayedHeader = []byte(idemhttp.ReplayedHeader)

func (w *writer) Write(part []byte) (int, error) {
	if !w.sent {
		w.WriteHeader(http.StatusOK)
	}
	w.response.AppendBody(part)
	return len(part), nil
}

// TakeBody implements [adapter.BodyTaker]. It lets the server read a large replay from where the guard keeps it.
func (w *writer) TakeBody(body io.ReadCloser, size int64) (disconnect func()) {
	w.response.SetBodyStream(body, int(size))
	conn := w.conn
	return func() {
		if conn != nil {
			_ = conn.Close() // it may be closed already
		}
	}
}
