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
	// A buffer up to this size costs less memory than its connection. It is reused, and counts against no budget.
	smallBuffer = budget.Small
)

// spool holds a request's body: in memory, or in a file if it is over 1 MiB or the memory's budget is used up.
type spool struct {
	guard   *Guard
	req     adapter.Request
	memory  buffer
	spill   spill
	wait    *list.Element // for the client's next chunk, in waitsIn
	waitsIn *bodyBudget

	whole      []byte
	leaveWhole func() // set while whole is large
}

// pointTo makes body refer to the spooled bytes.
func (s *spool) pointTo(body *fingerprint.Body) {
	if s.spill.size > 0 {
		*body = s.spill.body()
	} else {
		body.Bytes = s.memory.data
	}
}

// WithPrefix returns prefix followed by the whole body, in memory. The bytes are valid until the next call, or until dropWhole.
func (s *spool) WithPrefix(prefix string) ([]byte, error) {
	if s.spill.size == 0 && prefix == "" {
		return s.memory.data, nil
	}
	var body fingerprint.Body
	s.pointTo(&body)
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

// Fill implements [adapter.Filler].
func (s *spool) Fill(body io.Reader, declared int64) (int64, error) {
	defer s.endWait()
	err := s.fill(body, declared)
	return s.spill.size + int64(len(s.memory.data)), err
}

// fill reads the body. It takes space as the bytes arrive, so that a client cannot reserve space with a Content-Length alone.
func (s *spool) fill(body io.Reader, declared int64) error {
	limit := s.guard.options.MaxRequestBytes
	if declared > limit {
		return errTooLarge(limit)
	}
	if declared > maxBodyInMemory && !s.diskHasSpace(declared) {
		return s.failed(errDiskBudget)
	}
	for {
		if len(s.memory.data) == cap(s.memory.data) {
			s.endWait()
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
			s.endWait()
			flushErr := s.flush()
			s.memory.reset(&s.guard.memory)
			return flushErr
		default:
			return nil
		}
	}
}

func (s *spool) diskHasSpace(size int64) bool {
	disk := &s.guard.disk
	return size <= disk.Limit && disk.takeEvicting(func() bool { return size <= disk.Limit-disk.Used() })
}

// awaitClient starts the wait for the next chunk. A client that holds a part of a budget can be cut off during that wait.
func (s *spool) awaitClient() {
	switch {
	case s.spill.size > 0:
		s.waitsIn = &s.guard.disk
	case s.memory.charged > 0:
		s.waitsIn = &s.guard.memory
	default:
		return
	}
	s.wait = s.waitsIn.startWait(s.req.AbortBody)
}

func (s *spool) endWait() {
	s.waitsIn.endWait(s.wait)
	s.wait, s.waitsIn = nil, nil
}

// extend makes space in a buffer that is full: it grows the buffer, or moves its content to disk.
func (s *spool) extend(declared int64) error {
	// The extra byte lets the read see the end of a body that has exactly the expected size.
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
		if capacity < smallBuffer { // a small buffer counts against no budget, so this cannot fail
			s.memory.grow(smallBuffer, memory, memory.Limit)
			return nil
		}
		// Without a usable disk, the only way to get space is to cut off slow clients.
		if err := s.spill.open(s.guard.sharedState); err != nil && memory.takeEvicting(grow) {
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
	if err := s.spill.add(s.guard.sharedState, s.memory.data, s.guard.disk.Limit); err != nil {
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
