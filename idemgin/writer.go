package idemgin

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"reflect"

	"github.com/gin-gonic/gin"

	"github.com/idem/idem/idemhttp"
)

// innerWriter makes the guard's writer a gin.ResponseWriter. As in Gin, a status can be changed until the first write.
type innerWriter struct {
	w              http.ResponseWriter
	c              *gin.Context
	ctx            context.Context
	errors         int // len(c.Errors) at the latest write
	status, size   int
	noted, written bool
}

func (w *innerWriter) Header() http.Header         { return w.w.Header() }
func (w *innerWriter) Unwrap() http.ResponseWriter { return w.w }
func (w *innerWriter) Status() int                 { return w.status }
func (w *innerWriter) Written() bool               { return w.written }
func (*innerWriter) Pusher() http.Pusher           { return nil }

func (w *innerWriter) Size() int {
	if !w.written {
		return -1
	}
	return w.size
}

func (w *innerWriter) WriteHeader(status int) {
	if status >= http.StatusOK && !w.written {
		w.status, w.noted = status, true
	}
}

func (w *innerWriter) WriteHeaderNow() {
	if !w.written {
		w.written, w.errors = true, len(w.c.Errors)
		w.w.WriteHeader(w.status)
	}
}

func (w *innerWriter) Write(part []byte) (int, error) {
	w.WriteHeaderNow()
	n, err := w.w.Write(part)
	w.size, w.errors = w.size+n, len(w.c.Errors)
	return n, err
}

func (w *innerWriter) WriteString(text string) (int, error) { return w.Write([]byte(text)) }

func (w *innerWriter) Flush() {
	w.WriteHeaderNow()
	_ = http.NewResponseController(w.w).Flush() // the client has gone
}

func (w *innerWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.w).Hijack()
}

// CloseNotify fires when the work's context ends, and not when the client hangs up, which must not stop the work.
func (w *innerWriter) CloseNotify() <-chan bool {
	ended := make(chan bool, 1)
	context.AfterFunc(w.ctx, func() { ended <- true })
	return ended
}

// outerWriter is the writer that outer middleware has passed on.
type outerWriter struct{ gin.ResponseWriter }

// Unwrap lets http.ResponseController reach the connection's deadlines. Gin middleware usually embeds the writer
// that it wraps and has no Unwrap method, so the embedded writers are found by reflection.
func (w *outerWriter) Unwrap() http.ResponseWriter {
	for inner := http.ResponseWriter(w.ResponseWriter); ; {
		wrapper := reflect.Indirect(reflect.ValueOf(inner))
		if _, unwraps := inner.(interface{ Unwrap() http.ResponseWriter }); unwraps || wrapper.Kind() != reflect.Struct {
			return inner
		}
		field := wrapper.FieldByName("ResponseWriter")
		if !field.IsValid() {
			return inner
		}
		embedded, found := reflect.TypeAssert[http.ResponseWriter](field)
		if !found {
			return inner
		}
		inner = embedded
	}
}

// passingWriter removes the release header from the response to a request that is not protected.
type passingWriter struct{ outerWriter }

func (w *passingWriter) dropRelease() { delete(w.Header(), idemhttp.ReleaseHeader) }

func (w *passingWriter) WriteHeaderNow() {
	w.dropRelease()
	w.ResponseWriter.WriteHeaderNow()
}

func (w *passingWriter) Write(part []byte) (int, error) {
	w.dropRelease()
	return w.ResponseWriter.Write(part)
}

func (w *passingWriter) WriteString(text string) (int, error) {
	w.dropRelease()
	return io.WriteString(w.ResponseWriter, text)
}

func (w *passingWriter) Flush() {
	w.dropRelease()
	w.ResponseWriter.Flush()
}
