package budget

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// Small is the size up to which a body or a result costs less than its connection, and is not counted.
	Small = 16 << 10
	// QueueTime is how long a request that has run nothing waits at a Gate before it is refused.
	QueueTime = 30 * time.Second

	// Values up to mediumSize have a queue of their own, so that they do not wait behind huge ones.
	mediumSize  = 256 << 10
	mediumLimit = 4 << 20
	// A higher limit would gain no speed, and small calls to a store would wait behind more large ones.
	hugeLimit = 8 << 20
)

// Gate limits the bytes that are in memory for one short task, such as being read from a store.
// Unlike a Budget it makes callers wait, in the order of their arrival. The zero value is ready.
type Gate struct{ medium, huge queue }

// Enter waits until size bytes fit, and returns the function that gives them back.
// A value that is larger than the whole limit is admitted when no other is. The only error is that of ctx.
func (g *Gate) Enter(ctx context.Context, size int64) (leave func(), err error) {
	if size <= mediumSize {
		return g.medium.enter(ctx, size, Fit(mediumLimit, 128))
	}
	return g.huge.enter(ctx, size, Fit(hugeLimit, 64))
}

type queue struct {
	mu          sync.Mutex
	used, limit int64
	waiting     []*waiter
}

type waiter struct {
	size     int64
	admitted chan struct{}
}

func (q *queue) enter(ctx context.Context, size, limit int64) (leave func(), err error) {
	w := &waiter{size: size, admitted: make(chan struct{})}
	q.mu.Lock()
	q.limit, q.waiting = limit, append(q.waiting, w)
	q.admit()
	q.mu.Unlock()
	select {
	case <-w.admitted:
		return func() { q.leave(w) }, nil
	case <-ctx.Done():
		q.leave(w)
		return nil, ctx.Err()
	}
}

// leave removes a waiter, whether or not it has been admitted.
func (q *queue) leave(w *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case <-w.admitted:
		q.used -= w.size
	default:
		q.waiting = slices.DeleteFunc(q.waiting, func(other *waiter) bool { return other == w })
	}
	q.admit()
}

func (q *queue) admit() {
	for len(q.waiting) > 0 && (q.used == 0 || q.used+q.waiting[0].size <= q.limit) {
		q.used += q.waiting[0].size
		close(q.waiting[0].admitted)
		q.waiting = q.waiting[1:]
	}
}
