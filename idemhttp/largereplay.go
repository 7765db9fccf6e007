package idemhttp

import (
	"errors"
	"slices"
	"sync"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
)

// largeReplay is a large stored response while it is being replayed, which takes long if a client is slow.
// All concurrent replays of one record share it. Its body is in memory if the budget allows, and otherwise on disk.
type largeReplay struct {
	shared  *sharedState
	receipt idem.Receipt
	users   int // guarded by largeReplays.mu

	placed  sync.Once
	err     error
	stored  storedResponse // without its body, if that is on disk
	charged int64          // the bytes taken from the memory budget
	spill   spill
}

type largeReplays struct {
	mu        sync.Mutex
	byReceipt map[idem.Receipt]*largeReplay
}

// openReplay returns the shared copy of a response that was decoded from result. After a success, release must follow.
func (s *sharedState) openReplay(receipt idem.Receipt, stored storedResponse, result []byte) (*largeReplay, error) {
	s.replays.mu.Lock()
	r := s.replays.byReceipt[receipt]
	if r == nil {
		r = &largeReplay{shared: s, receipt: receipt}
		s.replays.byReceipt[receipt] = r
	}
	r.users++
	s.replays.mu.Unlock()
	r.placed.Do(func() { r.err = r.place(stored, result) })
	if r.err != nil {
		r.release()
		return nil, r.err
	}
	return r, nil
}

// place keeps the body in memory, or else moves it to disk, or else cuts off slow clients to free memory.
func (r *largeReplay) place(stored storedResponse, result []byte) error {
	s, size := r.shared, int64(len(result))
	takeMemory := func() bool { return s.memory.Take(size) }
	if !takeMemory() {
		err := r.spill.add(s, stored.body, s.disk.Limit)
		if err == nil {
			// Any slice of the result would keep all of it in memory, so what is around the body is copied.
			bodyAt := cap(result) - cap(stored.body)
			r.stored.decode(slices.Concat(result[:bodyAt], result[bodyAt+len(stored.body):]))
			return nil
		}
		if !errors.Is(err, errDiskBudget) {
			s.logSpillFailure(err)
		}
		if !s.memory.takeEvicting(takeMemory) {
			return s.overloaded("The memory and the disk for bodies are used up, and the stored response could not be sent.")
		}
	}
	r.stored, r.charged = stored, size
	return nil
}

func (r *largeReplay) body() fingerprint.Body {
	if r.charged > 0 {
		return fingerprint.Body{Bytes: r.stored.body}
	}
	return r.spill.body()
}

// budget returns the budget that the body counts against: memory or disk.
func (r *largeReplay) budget() *bodyBudget {
	if r.charged > 0 {
		return &r.shared.memory
	}
	return &r.shared.disk
}

func (r *largeReplay) release() {
	s := r.shared
	s.replays.mu.Lock()
	r.users--
	last := r.users == 0
	if last {
		delete(s.replays.byReceipt, r.receipt)
	}
	s.replays.mu.Unlock()
	if last {
		s.memory.Add(-r.charged)
		r.spill.discard()
	}
}
