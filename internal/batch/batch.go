// Package batch coalesces concurrent calls without a timer: while one batch is
// being served, the next one gathers.
package batch

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"
)

// ErrNotSent marks an item that was certainly never served.
var ErrNotSent = errors.New("it was still waiting for its turn")

// ErrClosed is returned after Close. It is an ErrNotSent.
var ErrClosed = fmt.Errorf("closed: %w", ErrNotSent)

// WhyNotSent puts an ErrNotSent into words about the store that the batcher serves.
func WhyNotSent(err error) string {
	if errors.Is(err, ErrClosed) {
		return "it is closed"
	}
	return "it is not keeping up"
}

// minOverlap is the fewest items that are worth a batch beside another one.
const minOverlap = 16

// Options shape a Batcher.
type Options struct {
	MaxSize int
	// Workers is how many batches may be served at once. They are kept about
	// equal in size, so that the server and the callers take turns. Default: 1.
	Workers int
	// Timeout, if set, says that serving heeds its context, and is how long a
	// batch may take. A lone item is then served on its caller's goroutine and
	// under its caller's context, which spares it two wake-ups.
	Timeout time.Duration
}

// Batcher serves items in batches. Its queue is bounded by its callers, since
// an item leaves with the caller who gave up on it.
type Batcher[T any] struct {
	Options
	serve func(context.Context, []T)

	mu       sync.Mutex
	wake     sync.Cond
	queue    []*call[T]
	serving  int  // batches
	underWay int  // items in them
	crowded  bool // the latest batch had company
	closed   bool
	workers  sync.WaitGroup
	spare    sync.Pool // of calls that were served
}

type call[T any] struct {
	item   T
	served chan struct{}
}

// New starts a Batcher. serve writes each item's answer into the item.
func New[T any](options Options, serve func(context.Context, []T)) *Batcher[T] {
	b := &Batcher[T]{Options: options, serve: serve}
	b.Workers, b.wake.L = max(b.Workers, 1), &b.mu
	b.spare.New = func() any { return &call[T]{served: make(chan struct{}, 1)} }
	for range b.Workers {
		b.workers.Go(b.work)
	}
	return b
}

// Do returns nil once item has been served. After an error other than
// ErrNotSent the item may still be in use, so the caller must leave it alone.
func (b *Batcher[T]) Do(ctx context.Context, item T) error { return b.do(ctx, item, false) }

// DoFirst is Do for an item that must not wait behind a backlog.
func (b *Batcher[T]) DoFirst(ctx context.Context, item T) error { return b.do(ctx, item, true) }

func (b *Batcher[T]) do(ctx context.Context, item T, first bool) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: %w", err, ErrNotSent)
	}
	b.mu.Lock()
	if b.closed {
		b.mu.Unlock()
		return ErrClosed
	}
	if b.Timeout > 0 && b.serving == 0 && len(b.queue) == 0 && !b.crowded {
		b.serveAlone(ctx, item)
		return nil
	}
	c, _ := b.spare.Get().(*call[T])
	if c.item = item; first {
		b.queue = slices.Insert(b.queue, 0, c)
	} else {
		b.queue = append(b.queue, c)
	}
	b.rouse()
	b.mu.Unlock()

	select {
	case <-c.served:
		*c = call[T]{served: c.served}
		b.spare.Put(c)
		return nil
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.Index(b.queue, c); i >= 0 {
		b.queue = slices.Delete(b.queue, i, i+1)
		return fmt.Errorf("%w: %w", ctx.Err(), ErrNotSent)
	}
	return ctx.Err()
}

// serveAlone is called with the lock, and gives it up.
func (b *Batcher[T]) serveAlone(ctx context.Context, item T) {
	b.serving++
	b.mu.Unlock()
	b.serve(ctx, []T{item})
	b.mu.Lock()
	b.serving--
	b.rouse()
	b.mu.Unlock()
}

// due reports whether a batch should start now.
func (b *Batcher[T]) due() bool {
	return len(b.queue) > 0 && (b.serving == 0 || b.serving < b.Workers && len(b.queue) >= max(minOverlap, b.underWay*3/4))
}

// nextSize leaves the other workers their share, if that is worth a batch.
func (b *Batcher[T]) nextSize() int {
	size := max(minOverlap, (len(b.queue)+b.underWay+1)/b.Workers)
	if len(b.queue)-size < minOverlap/2 {
		size = len(b.queue)
	}
	return min(size, b.MaxSize)
}

func (b *Batcher[T]) rouse() {
	if b.due() {
		b.wake.Signal()
	}
}

// Close serves what is queued and stops the workers.
func (b *Batcher[T]) Close() {
	b.mu.Lock()
	b.closed = true
	b.wake.Broadcast()
	b.mu.Unlock()
	b.workers.Wait()
}

func (b *Batcher[T]) work() {
	var calls []*call[T]
	var items []T
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		for !b.closed && !b.due() {
			b.wake.Wait()
		}
		b.gather()
		size := b.nextSize()
		if size == 0 && b.closed {
			return
		} else if size == 0 {
			continue
		}
		b.crowded = size > 1
		calls, items = append(calls[:0], b.queue[:size]...), items[:0]
		b.queue = slices.Delete(b.queue, 0, size)
		b.serving, b.underWay = b.serving+1, b.underWay+size
		b.rouse()
		b.mu.Unlock()

		for _, c := range calls {
			items = append(items, c.item)
		}
		b.serveBatch(items)
		for _, c := range calls {
			c.served <- struct{}{}
		}
		clear(calls)
		clear(items)
		b.mu.Lock()
		b.serving, b.underWay = b.serving-1, b.underWay-size
	}
}

// gather lets callers that are ready to run join the batch. After a batch they
// come in a burst, and the first of them would otherwise be served alone.
func (b *Batcher[T]) gather() {
	for seen := 0; b.crowded && seen < len(b.queue) && len(b.queue) < b.MaxSize; {
		seen = len(b.queue)
		b.mu.Unlock()
		runtime.Gosched()
		b.mu.Lock()
	}
}

func (b *Batcher[T]) serveBatch(items []T) {
	ctx := context.Background()
	if b.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, b.Timeout)
		defer cancel()
	}
	b.serve(ctx, items)
}
