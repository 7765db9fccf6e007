// Package cached keeps a value that is slow to load and seldom changes, such as a signing key.
package cached

import (
	"sync"
	"sync/atomic"
	"time"
)

// failureTime is how long the error of a failed load is cached, so that a source which is down is not flooded.
const failureTime = time.Second

// Value is a cached value. It is safe for concurrent use. Concurrent callers share one call of Load, which must have a time limit of its own.
type Value[T any] struct {
	Load func() (T, error)
	// Refresh is the age at which the value is loaded again, in the background.
	Refresh time.Duration
	// MaxAge is the age up to which the old value is still used while loading fails.
	MaxAge time.Duration

	state   atomic.Pointer[state[T]]
	mu      sync.Mutex
	loading chan struct{}
}

type state[T any] struct {
	value         T
	loaded, tried time.Time
	err           error // of the latest try
}

// Get returns the value. It waits for a load only if there is no value yet, or the value is older than MaxAge.
func (v *Value[T]) Get() (T, error) {
	s := v.state.Load()
	if s == nil || s.loaded.IsZero() {
		return v.Reload(failureTime)
	}
	switch age := time.Since(s.loaded); {
	case age > v.MaxAge:
		return v.Reload(failureTime)
	case age > v.Refresh && time.Since(s.tried) > failureTime:
		v.start(s)
	}
	return s.value, nil
}

// Reload loads the value again and returns the outcome, for a caller who suspects that the value is out of date.
// If the latest load is younger than pause, it returns the outcome of that load instead.
func (v *Value[T]) Reload(pause time.Duration) (T, error) {
	s := v.state.Load()
	if s == nil || time.Since(s.tried) >= pause {
		if loading := v.start(s); loading != nil {
			<-loading
		}
		s = v.state.Load()
	}
	return s.value, s.err
}

// start begins a load, unless one is under way, and returns a channel that closes when the load ends.
// It returns nil if a load has ended since the caller saw that state.
func (v *Value[T]) start(seen *state[T]) <-chan struct{} {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.loading == nil && v.state.Load() == seen {
		v.loading = make(chan struct{})
		go v.load(seen)
	}
	return v.loading
}

func (v *Value[T]) load(old *state[T]) {
	value, err := v.Load()
	next := &state[T]{tried: time.Now(), err: err}
	if err == nil {
		next.value, next.loaded = value, next.tried
	} else if old != nil {
		next.value, next.loaded = old.value, old.loaded
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.state.Store(next)
	close(v.loading)
	v.loading = nil
}
