package httpcore

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/budget"
	"github.com/idem/idem/internal/fingerprint"
)

const (
	maxBodyInMemory = 1 << 20
	spoolChunk      = 64 << 10
	// A buffer up to this size costs less than its connection. It is reused, and not budgeted.
	smallBuffer = 16 << 10
)

// buffer is memory that counts against a budget once it is large.
type buffer struct {
	data    []byte
	charged int64
}

// grow sets the capacity, unless that would take the budget past limit.
func (b *buffer) grow(capacity int, memory *budget.Budget, limit int64) bool {
	if capacity > smallBuffer {
		if !memory.TakeUpTo(int64(capacity)-b.charged, limit) {
			return false
		}
		b.charged = int64(capacity)
	}
	b.data = append(make([]byte, 0, capacity), b.data...)
	return true
}

func (b *buffer) reset(memory *budget.Budget) {
	if b.charged > 0 {
		memory.Add(-b.charged)
	}
	if b.data, b.charged = b.data[:0], 0; cap(b.data) > smallBuffer {
		b.data = nil
	}
}

// spool holds a request's body: in memory, or past 1 MiB in a file.
type spool struct {
	core   *Core
	memory buffer
	file   *spoolFile
	size   int64 // of the file
	whole  buffer
}

func (s *spool) show(body *fingerprint.Body) {
	if s.file != nil {
		body.File, body.Size = s.file, s.size
	} else {
		body.Bytes = s.memory.data
	}
}

// Behind returns the whole body in memory, behind a prefix. It is valid until the next call.
func (s *spool) Behind(prefix string) ([]byte, error) {
	if s.file == nil && prefix == "" {
		return s.memory.data, nil
	}
	var body fingerprint.Body
	s.show(&body)
	size := len(prefix) + int(body.Len())
	if s.whole.reset(&s.core.memory); size > cap(s.whole.data) && !s.whole.grow(size, &s.core.memory, s.core.memory.Limit) {
		return nil, errBuffersFull()
	}
	whole := append(s.whole.data, prefix...)[:size]
	if _, err := io.ReadFull(body.Reader(), whole[len(prefix):]); err != nil {
		return nil, s.failed(err)
	}
	return whole, nil
}

// Fill implements [Filler].
func (s *spool) Fill(body io.Reader, declared int64) (int64, error) {
	err := s.fill(body, declared)
	return s.size + int64(len(s.memory.data)), err
}

// fill takes room as the bytes arrive, not as they are promised.
func (s *spool) fill(body io.Reader, declared int64) error {
	limit := s.core.options.MaxRequestBytes
	if declared > limit {
		return errTooLarge(limit)
	} else if disk := &s.core.disk; declared > maxBodyInMemory && declared > disk.Limit-disk.Used() {
		return errSpoolFull()
	}
	for {
		if len(s.memory.data) == cap(s.memory.data) {
			if err := s.makeRoom(declared); err != nil {
				return err
			}
		}
		data := s.memory.data
		n, err := body.Read(data[len(data):cap(data)])
		s.memory.data = data[:len(data)+n]
		switch {
		case s.size+int64(len(s.memory.data)) > limit:
			return errTooLarge(limit)
		case err == nil:
		case err != io.EOF:
			return errBodyRead(err)
		case s.file != nil:
			return s.flush()
		default:
			return nil
		}
	}
}

func (s *spool) makeRoom(declared int64) error {
	// The byte to spare lets a body of exactly the expected size show its end.
	wanted := int64(maxBodyInMemory + 1)
	if declared > maxBodyInMemory {
		wanted = spoolChunk
	}
	capacity := int64(cap(s.memory.data))
	if s.file != nil || capacity >= wanted {
		return s.flush()
	}
	if declared >= capacity {
		wanted = min(wanted, max(declared+1, 4<<10))
	}
	if !s.memory.grow(int(min(max(4*capacity, 4<<10), wanted)), &s.core.memory, s.core.memory.Limit) {
		return errBuffersFull()
	}
	return nil
}

func (s *spool) flush() (err error) {
	if s.file == nil {
		if s.file, err = createSpoolFile(s.core.spoolDir); err != nil {
			return s.failed(err)
		}
	}
	size := int64(len(s.memory.data))
	if !s.core.disk.Take(size) {
		return errSpoolFull()
	}
	s.size += size
	if _, err := s.file.Write(s.memory.data); err != nil {
		return s.failed(err)
	}
	if s.memory.data = s.memory.data[:0]; cap(s.memory.data) > spoolChunk {
		s.memory.reset(&s.core.memory)
		if !s.memory.grow(spoolChunk, &s.core.memory, s.core.memory.Limit) {
			return errBuffersFull()
		}
	}
	return nil
}

func (s *spool) failed(err error) error {
	s.core.log.Error("a request body could not be spooled to disk", "error", err)
	return idem.RetryLater(idem.ErrOverloaded, "The request body could not be kept on disk, which may be full, and the request was not run.", err)
}

func (s *spool) reset() {
	s.memory.reset(&s.core.memory)
	if s.file != nil {
		s.file.discard()
		s.core.disk.Add(-s.size)
	}
	s.file, s.size = nil, 0
}

// spoolFile has no name where the system allows it, so that a crash leaves nothing behind.
type spoolFile struct {
	*os.File
	named bool
}

func createSpoolFile(dir string) (*spoolFile, error) {
	file, err := os.CreateTemp(dir, "idem-body-*")
	if err != nil {
		return nil, err
	}
	return &spoolFile{File: file, named: os.Remove(file.Name()) != nil}, nil
}

func (f *spoolFile) discard() {
	_ = f.Close() // its content is no longer wanted
	if f.named {
		_ = os.Remove(f.Name())
	}
}

func errSpoolFull() *idem.Error {
	return idem.RetryLater(idem.ErrOverloaded, "Too many large requests are being received, and this one was not run.", nil)
}

func errBuffersFull() *idem.Error {
	return idem.RetryLater(idem.ErrOverloaded, "The memory for request and response bodies is used up, and this request was not run.", nil)
}

func errTooLarge(limit int64) *idem.Error {
	return &idem.Error{Code: idem.ErrBodyTooLarge, Detail: fmt.Sprintf(
		"The body is larger than the %d bytes that a protected request may have, and was not run. Send less in one request.", limit)}
}

func errBodyRead(err error) *idem.Error {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return errTooLarge(tooLarge.Limit)
	}
	what := "was cut off or malformed"
	if errors.Is(err, os.ErrDeadlineExceeded) {
		what = "did not arrive in time"
	}
	return &idem.Error{Code: idem.ErrBodyIncomplete, Retry: true, Err: err,
		Detail: "The request body " + what + ", and the request was not run. Send the same request again."}
}
