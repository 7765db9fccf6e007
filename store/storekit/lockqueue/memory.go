package lockqueue

import (
	"context"
	"sync"
	"time"

	"github.com/idem/idem/lock"
)

// Memory is a [lock.Backend] within one process.
type Memory struct {
	*Notifier
	epoch   time.Time
	buckets [Buckets]struct {
		sync.Mutex
		bucket
	}
}

// NewMemory returns a back end with no locks. It starts no goroutine, so it needs no closing.
func NewMemory() *Memory { return &Memory{Notifier: NewNotifier(nil), epoch: time.Now()} }

// ChangeLock implements [lock.Backend].
func (m *Memory) ChangeLock(_ context.Context, change lock.Change) (lock.Outcome, error) {
	b := &m.buckets[bucketOf(change.ID)]
	b.Lock()
	// This uses the monotonic clock, so setting the system's clock does not end a lease.
	now := m.epoch.UnixMicro() + time.Since(m.epoch).Microseconds()
	result := b.apply(&change, now, arrival(&change, now))
	b.Unlock()
	m.Notify(change.ID, result.wake)
	return result.Outcome, nil
}
