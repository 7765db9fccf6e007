// Package batch coalesces concurrent calls without a timer: while one batch is
// being served, the next one gathers.
package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// ErrNotSent marks an item that was certainly never served.
var ErrNotSent = errors.New("it was still waiting for its turn")

// ErrClosed is returned after Close. It is an ErrNotSent.
var ErrClosed = fmt.Errorf("closed: %w", ErrNotSent)

// Batcher hands items to one goroutine, in batches. Its queue is bounded by its
// callers, since an item leaves with the caller who gave up on it.
type Batcher[T any] struct {
	serve   func([]T)
	maxSize int

	mu     sync.Mutex
	queue  []*call[T]
	closed bool
	wake   chan struct{}
	done   chan struct{}
}

type call[T any] struct {
	item   T
	served chan struct{}
}

// New starts a Batcher. serve writes each item's answer into the item.
func New[T any](maxSize int, serve func([]T)) *Batcher[T] {
	b := &Batcher[T]{serve: serve, maxSize: maxSize, wake: make(chan struct{}, 1), done: make(chan struct{})}
	go b.loop()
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
	c := &call[T]{item: item, served: make(chan struct{})}
	b.mu.Lock()
	if b.closed {
		b.mu.Unlock()
		return ErrClosed
	}
	if first {
		b.queue = slices.Insert(b.queue, 0, c)
	} else {
		b.queue = append(b.queue, c)
	}
	b.mu.Unlock()
	b.signal()

	select {
	case <-c.served:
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

func (b *Batcher[T]) signal() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// Close serves what is queued and stops the goroutine.
func (b *Batcher[T]) Close() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.signal()
	<-b.done
}

func (b *Batcher[T]) loop() {
	defer close(b.done)
	var calls []*call[T]
	var items []T
	for {
		b.mu.Lock()
		size, closed := min(len(b.queue), b.maxSize), b.closed
		calls = append(calls[:0], b.queue[:size]...)
		b.queue = slices.Delete(b.queue, 0, size)
		b.mu.Unlock()
		if size == 0 {
			if closed {
				return
			}
			<-b.wake
			continue
		}
		items = items[:0]
		for _, c := range calls {
			items = append(items, c.item)
		}
		b.serve(items)
		for _, c := range calls {
			close(c.served)
		}
		clear(calls)
		clear(items)
	}
}
