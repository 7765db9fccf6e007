package idem

import (
	"slices"
	"sync"
)

// runSet holds the Runs of an engine whose records have not been written yet.
type runSet struct {
	mu   sync.Mutex
	runs []*Run
}

func (s *runSet) add(run *Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	run.slot = int32(len(s.runs))
	s.runs = append(s.runs, run)
}

// remove moves the last Run into the place that becomes free.
func (s *runSet) remove(run *Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.runs) - 1
	moved := s.runs[last]
	s.runs[run.slot], moved.slot = moved, run.slot
	s.runs[last] = nil
	s.runs = s.runs[:last]
}

// snapshot returns the Runs that are in the set now.
func (s *runSet) snapshot() []*Run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.runs)
}
