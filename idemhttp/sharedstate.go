package idemhttp

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/budget"
	"github.com/idem/idem/internal/cached"
	"github.com/idem/idem/internal/verify"
	"github.com/idem/idem/internal/verify/jwtauth"
)

// sharedState is what a guard shares with all guards that are derived from it.
type sharedState struct {
	engine         *idem.Engine
	log            *slog.Logger
	recent         *recent
	memory         bodyBudget
	disk           bodyBudget
	replays        largeReplays
	loading        budget.Gate   // for responses that are read back from disk to be stored
	verifying      budget.Gate   // for deliveries whose signature needs the whole body in memory
	diskWriters    chan struct{} // has an element for each write to disk that is under way
	throttledLog   budget.Log
	spoolDir       string
	tokenKey       cached.Value[*verify.MAC]
	warnUnanswered sync.Once
	keySets        sync.Map // from URL to *jwtauth.KeySet
}

func newSharedState(engine *idem.Engine, buffers Buffers) (*sharedState, error) {
	if engine == nil {
		return nil, errors.New("the engine is nil: make one with idem.New")
	}
	if buffers.MaxMemoryBytes < 0 || buffers.MaxSpoolBytes < 0 {
		return nil, errors.New("the buffer and spool limits must not be negative")
	}
	s := &sharedState{engine: engine, log: engine.Logger(), recent: newRecent(), spoolDir: buffers.SpoolDir}
	s.tokenKey.Load, s.tokenKey.Refresh, s.tokenKey.MaxAge = s.loadTokenKey, time.Minute, idem.Forever
	s.memory.Limit = cmp.Or(buffers.MaxMemoryBytes, budget.Fit(256<<20, 8))
	s.disk.Limit = cmp.Or(buffers.MaxSpoolBytes, 4<<30)
	s.memory.log, s.memory.fullCause = s.log, "The memory for bodies is used up."
	s.disk.log, s.disk.fullCause = s.log, "The disk space for bodies is used up."
	s.diskWriters = make(chan struct{}, maxDiskWriters)
	s.replays.byReceipt = map[idem.Receipt]*largeReplay{}
	if s.spoolDir != "" {
		file, err := createSpoolFile(s.spoolDir)
		if err != nil {
			return nil, fmt.Errorf("the spool directory cannot be used: %w", err)
		}
		file.discard()
	}
	return s, nil
}

// overloaded logs that a budget is used up, and returns the refusal for that.
func (s *sharedState) overloaded(cause string) *idem.Error {
	s.throttledLog.Overloaded(s.log, cause)
	return idem.RetryLater(idem.ErrOverloaded, cause, nil)
}

func (s *sharedState) logSpillFailure(err error) {
	s.throttledLog.Error(s.log, "a body could not be spooled to disk", err)
}

// keySet returns the key set at a URL. Routes with the same URL share one copy.
func (s *sharedState) keySet(url string) *jwtauth.KeySet {
	if url == "" {
		return nil
	}
	known, _ := s.keySets.LoadOrStore(url, jwtauth.NewKeySet(url, s.log))
	set, _ := known.(*jwtauth.KeySet)
	return set
}
