package lockqueue

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem/lock"
)

// Listener receives a store's notifications and calls notify for each, until it fails or ctx ends.
// A notification says that a lock is free, and names the waiter that is next in its queue.
type Listener func(ctx context.Context, notify func(lock.ID, lock.Owner))

// Notifier wakes the waiters of this process when their lock is released.
type Notifier struct {
	mu       sync.RWMutex
	watchers map[lock.ID][]*func(lock.Owner)

	listen    Listener
	start     sync.Once
	stop      context.CancelFunc
	listening sync.WaitGroup
}

// NewNotifier returns a Notifier that learns of releases in other processes through listen, which is nil for a
// store that has no notifications. It starts to listen only when a caller first has to wait for a lock.
func NewNotifier(listen Listener) *Notifier {
	return &Notifier{watchers: map[lock.ID][]*func(lock.Owner){}, listen: listen, stop: func() {}}
}

// WatchLock implements [lock.Backend].
func (n *Notifier) WatchLock(id lock.ID, wake func(lock.Owner)) (stop func()) {
	if n.listen != nil {
		n.start.Do(n.keepListening)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.watchers[id] = append(n.watchers[id], &wake)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.watchers[id] = slices.DeleteFunc(n.watchers[id], func(other *func(lock.Owner)) bool { return other == &wake })
		if len(n.watchers[id]) == 0 {
			delete(n.watchers, id)
		}
	}
}

// keepListening runs the listener in the background, and starts it again a second after each failure.
// No error is reported here: waiters also poll, and their polls report an outage.
func (n *Notifier) keepListening() {
	var ctx context.Context
	ctx, n.stop = context.WithCancel(context.Background())
	n.listening.Go(func() {
		for ctx.Err() == nil {
			n.listen(ctx, n.Notify)
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
	})
}

// Notify tells the watchers of a lock that it is free, and that next is first in its queue.
// It does nothing if next is the zero owner, which means that nobody is waiting.
func (n *Notifier) Notify(id lock.ID, next lock.Owner) {
	if next == (lock.Owner{}) {
		return
	}
	n.mu.RLock()
	defer n.mu.RUnlock()
	for _, wake := range n.watchers[id] {
		(*wake)(next)
	}
}

// Close stops the listener and waits for it to return.
func (n *Notifier) Close() {
	n.start.Do(func() {}) // so that a later WatchLock cannot start the listener
	n.stop()
	n.listening.Wait()
}

// A message is a lock's id, followed by the owner that is next in its queue.
const messageSize = len(lock.ID{}) + len(lock.Owner{})

// NotifyAll calls notify for each of the messages that were passed to [Messenger.Publish].
func NotifyAll(messages []byte, notify func(lock.ID, lock.Owner)) {
	for message := range slices.Chunk(messages, messageSize) {
		if len(message) == messageSize {
			notify(lock.ID(message), lock.Owner(message[len(lock.ID{}):]))
		}
	}
}
