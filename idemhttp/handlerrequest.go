package idemhttp

import (
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/idem/idem/internal/fingerprint"
)

// bodyReader reads the guard's copy of a request body, and fails once the request has ended. By then the buffer
// belongs to another request, while a goroutine that the handler started may still be reading.
type bodyReader struct {
	mu     sync.Mutex
	rest   []byte
	file   *io.SectionReader
	closed bool
}

// open makes b a reader of body, and returns b.
func (b *bodyReader) open(body fingerprint.Body) *bodyReader {
	b.rest = body.Bytes
	if body.File != nil {
		b.file = io.NewSectionReader(body.File, 0, body.Size)
	}
	return b
}

func (b *bodyReader) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		return 0, http.ErrBodyReadAfterClose
	case b.file != nil:
		return b.file.Read(p)
	case len(b.rest) == 0:
		return 0, io.EOF
	}
	n = copy(p, b.rest)
	b.rest = b.rest[n:]
	return n, nil
}

// Close cannot fail.
func (b *bodyReader) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed, b.rest = true, nil
	return nil
}

// handlerRequest is the request that the handler gets. Its body is read from the guard's copy.
type handlerRequest struct {
	request http.Request
	body    bodyReader
}

func (h *handlerRequest) start(ctx context.Context, r *http.Request, body fingerprint.Body) *http.Request {
	h.request = *r.WithContext(ctx)
	h.request.Body, h.request.ContentLength = h.body.open(body), body.Len()
	// GetBody is cleared, because with it a proxy's transport may send the request again on its own.
	h.request.GetBody, h.request.TransferEncoding = nil, nil
	if body.Len() == 0 {
		h.request.Body = http.NoBody
	}
	return &h.request
}

func (h *handlerRequest) end(original *http.Request) {
	_ = h.body.Close() // cannot fail
	// The server removes the temporary files of the original request's form only.
	if form := h.request.MultipartForm; form != nil && form != original.MultipartForm {
		_ = form.RemoveAll()
	}
}
