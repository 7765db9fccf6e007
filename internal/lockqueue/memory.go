package lockqueue

import (
	"context"
	"sync"
	"time"

	"github.com/idem/idem/lock"
)

// Memory is a [lock.Backend] within one process.
type Memory struct {
	*Bells
	epoch   time.Time
	buckets [Buckets]struct {
		sync.Mutex
		bucket
	}
}

// NewMemory needs no closing.
func NewMemory() *Memory { return &Memory{Bells: NewBells(nil), epoch: time.Now()} }

// ChangeLock implements [lock.Backend].
func (m *Memory) ChangeLock(_ context.Context, change lock.Change) (lock.Outcome, error) {
	b := &m.buckets[bucketOf(change.ID)]
	b.Lock()
	now := m.epoch.UnixMicro() + time.Since(m.epoch).Microseconds() // which setting the system's clock does not move
	e := b.apply(&change, now, arrival(&change, now))
	b.Unlock()
	m.Ring(change.ID, e.wake)
	return e.Outcome, nil
}
