package idemhttp

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/budget"
	"github.com/idem/idem/internal/fingerprint"
)

const (
	maxBodyInMemory = 1 << 20
	spoolChunk      = 64 << 10
	// A buffer up to this size costs less than its connection. It is reused, and not budgeted.
	smallBuffer = budget.Small
)

// buffer is memory that counts against a budget once it is large.
type buffer struct {
	data    []byte
	charged int64
}

// grow sets the capacity, unless that would take the budget past limit.
func (b *buffer) grow(capacity int, memory *room, limit int64) bool {
	if capacity > smallBuffer {
		if !memory.TakeUpTo(int64(capacity)-b.charged, limit) {
			return false
		}
		b.charged = int64(capacity)
	}
	b.data = append(make([]byte, 0, capacity), b.data...)
	return true
}

func (b *buffer) reset(memory *room) {
	if b.charged > 0 {
		memory.Add(-b.charged)
	}
	b.data, b.charged = b.data[:0], 0
	if cap(b.data) > smallBuffer {
		b.data = nil
	}
}

// spool holds a request's body: in memory, or in a file if it is over 1 MiB or the memory's budget is used up.
type spool struct {
	guard   *Guard
	req     adapter.Request
	memory  buffer
	spill   spill
	wait    *list.Element // for the client's next chunk, in waitsIn
	waitsIn *room

	whole      []byte
	leaveWhole func() // set while whole is large
}

func (s *spool) show(body *fingerprint.Body) {
	if s.spill.size > 0 {
		*body = s.spill.body()
	} else {
		body.Bytes = s.memory.data
	}
}

// Behind returns the whole body in memory, behind a prefix. It is valid until the next call, or dropWhole.
func (s *spool) Behind(prefix string) ([]byte, error) {
	if s.spill.size == 0 && prefix == "" {
		return s.memory.data, nil
	}
	var body fingerprint.Body
	s.show(&body)
	s.dropWhole()
	size := len(prefix) + int(body.Len())
	if size > smallBuffer {
		ctx, cancel := context.WithTimeout(s.req.Context(), budget.QueueTime)
		defer cancel()
		var err error
		s.leaveWhole, err = s.guard.verifying.Enter(ctx, int64(size))
		if err != nil {
			return nil, s.guard.overloaded("Too many large deliveries are being verified, and this one was not run.")
		}
	}
	if size > cap(s.whole) {
		s.whole = make([]byte, 0, size)
	}
	whole := append(s.whole, prefix...)[:size]
	if _, err := io.ReadFull(body.Reader(), whole[len(prefix):]); err != nil {
		return nil, s.failed(err)
	}
	return whole, nil
}

func (s *spool) dropWhole() {
	if s.leaveWhole != nil {
		s.leaveWhole()
		s.whole, s.leaveWhole = nil, nil
	}
}

// Fill implements [Filler].
func (s *spool) Fill(body io.Reader, declared int64) (int64, error) {
	defer s.resume()
	err := s.fill(body, declared)
	return s.spill.size + int64(len(s.memory.data)), err
}

// fill takes room as the bytes arrive, not as they are promised.
func (s *spool) fill(body io.Reader, declared int64) error {
	limit := s.guard.options.MaxRequestBytes
	if declared > limit {
		return errTooLarge(limit)
	}
	if declared > maxBodyInMemory && !s.diskHasRoom(declared) {
		return s.failed(errDiskBudget)
	}
	for {
		if len(s.memory.data) == cap(s.memory.data) {
			s.resume()
			if err := s.extend(declared); err != nil {
				return err
			}
			s.awaitClient()
		}
		data := s.memory.data
		n, err := body.Read(data[len(data):cap(data)])
		s.memory.data = data[:len(data)+n]
		switch {
		case s.spill.size+int64(len(s.memory.data)) > limit:
			return errTooLarge(limit)
		case err == nil:
		case err != io.EOF:
			return errBodyRead(err)
		case s.spill.size > 0:
			s.resume()
			err = s.flush()
			s.memory.reset(&s.guard.memory)
			return err
		default:
			return nil
		}
	}
}

func (s *spool) diskHasRoom(size int64) bool {
	disk := &s.guard.disk
	return size <= disk.Limit && disk.makeRoom(func() bool { return size <= disk.Limit-disk.Used() })
}

// awaitClient lets a client that holds room be cut off, if it is slow to send its next chunk.
func (s *spool) awaitClient() {
	switch {
	case s.spill.size > 0:
		s.waitsIn = &s.guard.disk
	case s.memory.charged > 0:
		s.waitsIn = &s.guard.memory
	default:
		return
	}
	s.wait = s.waitsIn.await(s.req.AbortBody)
}

func (s *spool) resume() {
	s.waitsIn.resume(s.wait)
	s.wait, s.waitsIn = nil, nil
}

// extend makes space in a buffer that is full: it grows the buffer, or moves its content to disk.
func (s *spool) extend(declared int64) error {
	// The byte to spare lets a body of exactly the expected size show its end.
	wanted := int64(maxBodyInMemory + 1)
	if declared > maxBodyInMemory {
		wanted = spoolChunk
	}
	capacity, memory := int64(cap(s.memory.data)), &s.guard.memory
	if s.spill.size == 0 && capacity < wanted {
		if declared >= capacity {
			wanted = min(wanted, max(declared+1, 4<<10))
		}
		grow := func() bool { return s.memory.grow(int(min(max(4*capacity, 4<<10), wanted)), memory, memory.Limit) }
		if grow() {
			return nil
		}
		if capacity < smallBuffer { // which always fits
			s.memory.grow(smallBuffer, memory, memory.Limit)
			return nil
		}
		// Without a disk, only the memory of slow clients can help.
		if err := s.spill.open(s.guard.service); err != nil && memory.makeRoom(grow) {
			return nil
		}
	}
	if err := s.flush(); err != nil {
		return err
	}
	if capacity > spoolChunk {
		s.memory.reset(memory)
		if !s.memory.grow(spoolChunk, memory, memory.Limit) {
			s.memory.grow(smallBuffer, memory, memory.Limit)
		}
	}
	return nil
}

func (s *spool) flush() error {
	if err := s.spill.add(s.guard.service, s.memory.data, s.guard.disk.Limit); err != nil {
		return s.failed(err)
	}
	s.memory.data = s.memory.data[:0]
	return nil
}

func (s *spool) failed(err error) error {
	if errors.Is(err, errDiskBudget) {
		return s.guard.overloaded("Too many large requests are being received, and this one was not run.")
	}
	s.guard.logSpillFailure(err)
	return idem.RetryLater(idem.ErrOverloaded, "The request body could not be kept on disk, which may be full, and the request was not run.", err)
}

func (s *spool) reset() {
	s.memory.reset(&s.guard.memory)
	s.spill.discard()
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
