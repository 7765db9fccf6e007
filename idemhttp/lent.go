package idemhttp

import (
	"io"
	"net/http"
	"sync"

	"github.com/idem/idem/internal/fingerprint"
)

// lentBody stops giving bytes when the request ends. Its buffer then belongs to
// another request, while a goroutine that the handler started may still be reading.
type lentBody struct {
	mu     sync.Mutex
	rest   []byte
	file   *io.SectionReader
	closed bool
}

// lend makes b a reader of body, and returns it.
func (b *lentBody) lend(body fingerprint.Body) *lentBody {
	b.rest = body.Bytes
	if body.File != nil {
		b.file = io.NewSectionReader(body.File, 0, body.Size)
	}
	return b
}

func (b *lentBody) Read(p []byte) (n int, err error) {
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
func (b *lentBody) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed, b.rest = true, nil
	return nil
}
