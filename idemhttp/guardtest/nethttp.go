package guardtest

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

// Listen serves handler on loopback until the test ends, and returns its URL.
func Listen(t *testing.T, handler http.Handler) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// HTTPCall is the [Call] of a net/http handler. For a framework that is built on net/http,
// embed it, and replace the methods for which the framework has a way of its own.
type HTTPCall struct {
	Writer  http.ResponseWriter
	Request *http.Request
}

// Context returns the request's context.
func (c HTTPCall) Context() context.Context { return c.Request.Context() }

// Body reads the request's whole body.
func (c HTTPCall) Body() []byte { return testkit.Must(io.ReadAll(c.Request.Body)) }

// AddHeader adds a header to the response.
func (c HTTPCall) AddHeader(name, value string) { c.Writer.Header().Add(name, value) }

// NotFound answers with 404 and a random body, since net/http has no error handler to do that.
func (c HTTPCall) NotFound() { c.Send(http.StatusNotFound, rand.Text()) }

// Send writes the status and the body.
func (c HTTPCall) Send(status int, body string) {
	c.Writer.WriteHeader(status)
	_, _ = io.WriteString(c.Writer, body) // the client has gone
}

// Stream flushes each part, and aborts the handler if write returns an error.
func (c HTTPCall) Stream(contentType string, write func(send func(part string)) error) {
	c.Writer.Header().Set("Content-Type", contentType)
	err := write(func(part string) {
		testkit.Must(io.WriteString(c.Writer, part))
		testkit.Check(http.NewResponseController(c.Writer).Flush())
	})
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}
