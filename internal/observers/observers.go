// Package observers holds the list of observers of an engine or a locker.
package observers

import (
	"slices"
	"sync"
	"sync/atomic"
)

// List is read on every request and seldom added to, so reading takes no lock and adding copies it.
// The zero value is an empty list.
type List[T any] struct {
	adding sync.Mutex
	all    atomic.Pointer[[]T]
}

// Add appends an observer.
func (l *List[T]) Add(observer T) {
	l.adding.Lock()
	defer l.adding.Unlock()
	all := append(slices.Clip(l.All()), observer)
	l.all.Store(&all)
}

// All returns the observers in the order in which they were added, or nil. The caller must not change the slice.
func (l *List[T]) All() []T {
	if all := l.all.Load(); all != nil {
		return *all
	}
	return nil
}
