package lockqueue

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem/lock"
)

// Listener passes on the store's messages until it fails or ctx ends.
type Listener func(ctx context.Context, ring func(lock.ID, lock.Owner))

// Bells wakes this process's waiters.
type Bells struct {
	mu       sync.RWMutex
	watchers map[lock.ID][]*func(lock.Owner)

	listen    Listener
	start     sync.Once
	stop      context.CancelFunc
	listening sync.WaitGroup
}

// NewBells takes nil for a store that has no messages. It listens only once someone has had to wait.
func NewBells(listen Listener) *Bells {
	return &Bells{watchers: map[lock.ID][]*func(lock.Owner){}, listen: listen, stop: func() {}}
}

// WatchLock implements [lock.Backend].
func (b *Bells) WatchLock(id lock.ID, wake func(lock.Owner)) (stop func()) {
	if b.listen != nil {
		b.start.Do(b.keepListening)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watchers[id] = append(b.watchers[id], &wake)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.watchers[id] = slices.DeleteFunc(b.watchers[id], func(other *func(lock.Owner)) bool { return other == &wake }); len(b.watchers[id]) == 0 {
			delete(b.watchers, id)
		}
	}
}

func (b *Bells) keepListening() {
	var ctx context.Context
	ctx, b.stop = context.WithCancel(context.Background())
	b.listening.Go(func() {
		for ctx.Err() == nil {
			b.listen(ctx, b.Ring)
			select {
			case <-time.After(time.Second): // meanwhile waiters poll, and report an outage
			case <-ctx.Done():
			}
		}
	})
}

// Ring does nothing for the zero owner.
func (b *Bells) Ring(id lock.ID, next lock.Owner) {
	if next == (lock.Owner{}) {
		return
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, wake := range b.watchers[id] {
		(*wake)(next)
	}
}

// Close stops listening.
func (b *Bells) Close() {
	b.start.Do(func() {})
	b.stop()
	b.listening.Wait()
}

const messageSize = len(lock.ID{}) + len(lock.Owner{})

// RingAll takes what a [Messenger] was given.
func RingAll(messages []byte, ring func(lock.ID, lock.Owner)) {
	for ; len(messages) >= messageSize; messages = messages[messageSize:] {
		ring(lock.ID(messages), lock.Owner(messages[len(lock.ID{}):]))
	}
}
