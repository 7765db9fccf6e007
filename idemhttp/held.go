package idemhttp

import (
	"errors"
	"slices"
	"sync"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
)

// heldResult is a large stored response while it is being replayed, which may take as long as its clients like.
// All replays of one record share it. Its body is in memory if the budget allows, and otherwise on disk.
type heldResult struct {
	shared  *service
	receipt idem.Receipt
	users   int // guarded by heldResults.mu

	placed  sync.Once
	err     error
	stored  storedResponse // without its body, if that is on disk
	charged int64          // to the memory's budget
	spill   spill
}

type heldResults struct {
	mu        sync.Mutex
	byReceipt map[idem.Receipt]*heldResult
}

// hold finds a place for a response that was decoded from result. Unless it fails, release must follow.
func (s *service) hold(receipt idem.Receipt, stored storedResponse, result []byte) (*heldResult, error) {
	s.held.mu.Lock()
	h := s.held.byReceipt[receipt]
	if h == nil {
		h = &heldResult{shared: s, receipt: receipt}
		s.held.byReceipt[receipt] = h
	}
	h.users++
	s.held.mu.Unlock()
	h.placed.Do(func() { h.err = h.place(stored, result) })
	if h.err != nil {
		h.release()
		return nil, h.err
	}
	return h, nil
}

func (h *heldResult) place(stored storedResponse, result []byte) error {
	s, size := h.shared, int64(len(result))
	takeMemory := func() bool { return s.memory.Take(size) }
	if !takeMemory() {
		err := h.spill.add(s, stored.body, s.disk.Limit)
		if err == nil {
			// Any slice of the result would keep all of it in memory, so what is around the body is copied.
			bodyAt := cap(result) - cap(stored.body)
			h.stored.decode(slices.Concat(result[:bodyAt], result[bodyAt+len(stored.body):]))
			return nil
		}
		if !errors.Is(err, errDiskBudget) {
			s.logSpillFailure(err)
		}
		if !s.memory.makeRoom(takeMemory) {
			return s.overloaded("The memory and the disk for bodies are used up, and the stored response could not be sent.")
		}
	}
	h.stored, h.charged = stored, size
	return nil
}

func (h *heldResult) body() fingerprint.Body {
	if h.charged > 0 {
		return fingerprint.Body{Bytes: h.stored.body}
	}
	return h.spill.body()
}

// room returns where the body is.
func (h *heldResult) room() *room {
	if h.charged > 0 {
		return &h.shared.memory
	}
	return &h.shared.disk
}

func (h *heldResult) release() {
	s := h.shared
	s.held.mu.Lock()
	h.users--
	last := h.users == 0
	if last {
		delete(s.held.byReceipt, h.receipt)
	}
	s.held.mu.Unlock()
	if last {
		s.memory.Add(-h.charged)
		h.spill.discard()
	}
}
