package storekit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"
)

// ErrNotSent is wrapped by the error of a [Batcher] for an item that was certainly never served. See [NotSent].
var ErrNotSent = errors.New("it was still waiting for its turn")

var errClosed = fmt.Errorf("closed: %w", ErrNotSent)

// minOverlap is the fewest items that are worth a batch beside another one.
const minOverlap = 16

// BatchOptions configure a [Batcher].
type BatchOptions struct {
	// MaxSize is the most items in one batch. Default: 100.
	MaxSize int
	// Workers is how many batches may be served at once. They are kept about equal in size, so that
	// the server works on one batch while the callers of another prepare their next items. Default: 1.
	Workers int
	// Timeout is how long a batch may take. Set it only if serving stops when its context ends. An item that
	// arrives alone is then served on its caller's goroutine and with its caller's context, which is quicker.
	// Default: no limit.
	Timeout time.Duration
}

// Batcher lets concurrent calls share a round trip, or a sync of the disk. It uses no timer: while one batch is
// being served, the next one gathers. Its queue never has more items than there are waiting
// callers, because a caller who gives up takes its item out. It is safe for concurrent use.
type Batcher[T any] struct {
	options BatchOptions
	serve   func(context.Context, []T)

	mu       sync.Mutex
	wake     sync.Cond
	queue    []*queued[T]
	serving  int  // how many batches are being served
	underWay int  // how many items those have
	crowded  bool // the latest batch had more than one item
	closed   bool
	workers  sync.WaitGroup
	spare    sync.Pool // of *queued[T] that have been served
}

type queued[T any] struct {
	item   T
	served chan struct{}
}

// NewBatcher starts a Batcher, which Close stops. serve handles one batch, and writes the answer to each item
// into that item, so T is usually a pointer. It must not keep the slice.
func NewBatcher[T any](options BatchOptions, serve func(context.Context, []T)) *Batcher[T] {
	options.MaxSize = cmp.Or(max(options.MaxSize, 0), 100)
	options.Workers = max(options.Workers, 1)
	b := &Batcher[T]{options: options, serve: serve}
	b.wake.L = &b.mu
	b.spare.New = func() any { return &queued[T]{served: make(chan struct{}, 1)} }
	for range b.options.Workers {
		b.workers.Go(b.work)
	}
	return b
}

// Do queues the item, and returns nil once it has been served. It fails if ctx ends first, or after Close.
// Unless that error wraps [ErrNotSent], the item may still be in use, and the caller must not touch it again.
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
		return errClosed
	}
	if b.options.Timeout > 0 && b.serving == 0 && len(b.queue) == 0 && !b.crowded {
		b.serveAlone(ctx, item)
		return nil
	}
	c, _ := b.spare.Get().(*queued[T])
	c.item = item
	if first {
		b.queue = slices.Insert(b.queue, 0, c)
	} else {
		b.queue = append(b.queue, c)
	}
	b.wakeWorker()
	b.mu.Unlock()

	select {
	case <-c.served:
		*c = queued[T]{served: c.served}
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

// serveAlone serves an item on the caller's goroutine. It is called with b.mu locked, and returns with it unlocked.
func (b *Batcher[T]) serveAlone(ctx context.Context, item T) {
	b.serving++
	b.mu.Unlock()
	b.serve(ctx, []T{item})
	b.mu.Lock()
	b.serving--
	b.wakeWorker()
	b.mu.Unlock()
}

// due reports whether a batch should start now.
func (b *Batcher[T]) due() bool {
	return len(b.queue) > 0 && (b.serving == 0 || b.serving < b.options.Workers && len(b.queue) >= max(minOverlap, b.underWay*3/4))
}

// nextSize returns the size of the next batch. It leaves items for the other workers if those are enough for a batch.
func (b *Batcher[T]) nextSize() int {
	size := max(minOverlap, (len(b.queue)+b.underWay+1)/b.options.Workers)
	if len(b.queue)-size < minOverlap/2 {
		size = len(b.queue)
	}
	return min(size, b.options.MaxSize)
}

func (b *Batcher[T]) wakeWorker() {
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
	var batch []*queued[T]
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
		}
		if size == 0 {
			continue
		}
		b.crowded = size > 1
		batch, items = append(batch[:0], b.queue[:size]...), items[:0]
		b.queue = slices.Delete(b.queue, 0, size)
		b.serving, b.underWay = b.serving+1, b.underWay+size
		b.wakeWorker()
		b.mu.Unlock()

		for _, c := range batch {
			items = append(items, c.item)
		}
		b.serveBatch(items)
		for _, c := range batch {
			c.served <- struct{}{}
		}
		clear(batch)
		clear(items)
		b.mu.Lock()
		b.serving, b.underWay = b.serving-1, b.underWay-size
	}
}

// gather yields the processor for as long as the queue keeps growing. The callers of a batch come back
// in a burst, and the first of them would otherwise be served alone.
func (b *Batcher[T]) gather() {
	for seen := 0; b.crowded && seen < len(b.queue) && len(b.queue) < b.options.MaxSize; {
		seen = len(b.queue)
		b.mu.Unlock()
		runtime.Gosched()
		b.mu.Lock()
	}
}

func (b *Batcher[T]) serveBatch(items []T) {
	ctx := context.Background()
	if b.options.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, b.options.Timeout)
		defer cancel()
	}
	b.serve(ctx, items)
}
