package lockqueue

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/idem/idem/internal/deadline"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/storekit"
)

// Row is a bucket as it is stored.
type Row struct {
	Bucket  int
	Version int64
	Data    []byte
}

// Table stores the buckets. It must hold no database lock between calls, so that a paused process holds nobody up.
// Buckets and rows are listed in rising order. Errors mean what they do for [lock.Backend].
type Table interface {
	// ReadBuckets returns a row for each of the buckets, and the time by the store's clock.
	ReadBuckets(ctx context.Context, buckets []int) ([]Row, time.Time, error)
	// SwapBuckets is a compare-and-swap. It writes each row whose stored version is still the
	// one given, and adds one to that version. It reports whether it wrote all the rows.
	SwapBuckets(ctx context.Context, rows []Row) (all bool, err error)
}

// Messenger is implemented by a [Table] whose store can notify the waiters of other processes.
type Messenger interface {
	// Publish sends messages to every process that listens. They may be lost, since waiters also poll.
	Publish(ctx context.Context, messages []byte)
	// Listen is a [Listener]. It passes what it receives to [NotifyAll].
	Listen(ctx context.Context, notify func(lock.ID, lock.Owner))
}

// Shared is a [lock.Backend] on a [Table] that many processes share. It reads a bucket, applies the change, and
// writes the bucket back unless another process has written it meanwhile. Concurrent changes share the read and the write.
type Shared struct {
	*Notifier
	table     Table
	messenger Messenger // nil if the table is not one
	changes   *storekit.Batcher[*operation]
}

// operation is one call of ChangeLock.
type operation struct {
	change  lock.Change
	arrived micros
	effect  effect
	sent    bool // it was part of a write, so it may have been applied even if err is set
	err     error
}

// NewShared returns a back end on the table. It starts a goroutine, which Close stops.
func NewShared(table Table) *Shared {
	s := &Shared{table: table}
	var listen Listener
	if messenger, ok := table.(Messenger); ok {
		s.messenger, listen = messenger, messenger.Listen
	}
	s.Notifier = NewNotifier(listen)
	s.changes = storekit.NewBatcher(storekit.BatchOptions{MaxSize: 100, Timeout: deadline.CallTime}, s.runBatch)
	return s
}

// Close waits for the calls under way, and stops listening for notifications.
func (s *Shared) Close() {
	s.changes.Close()
	s.Notifier.Close()
}

// ChangeLock implements [lock.Backend].
func (s *Shared) ChangeLock(ctx context.Context, change lock.Change) (lock.Outcome, error) {
	op := &operation{change: change}
	if err := s.changes.Do(ctx, op); err != nil {
		return lock.Outcome{}, storekit.NotSent(err)
	}
	if op.sent {
		return op.effect.Outcome, storekit.InDoubt(op.err)
	}
	return op.effect.Outcome, op.err
}

// pending holds the operations on one bucket that are not yet known to be stored.
type pending struct {
	ops     []*operation
	written *Row // what the latest swap tried to write
}

// runBatch applies a batch of operations, trying again for the buckets that another process wrote first.
func (s *Shared) runBatch(ctx context.Context, ops []*operation) {
	work := map[int]*pending{}
	for _, op := range ops {
		bucket := bucketOf(op.change.ID)
		if work[bucket] == nil {
			work[bucket] = &pending{}
		}
		work[bucket].ops = append(work[bucket].ops, op)
	}
	var err error
	for round := 0; len(work) > 0 && err == nil; round++ {
		err = s.readAndSwap(ctx, work, round)
	}
	for _, p := range work {
		p.fail(err)
	}
	s.wakeWaiters(ctx, ops)
}

// wakeWaiters notifies the next waiter of each lock that the operations have freed, in whichever process it is.
func (s *Shared) wakeWaiters(ctx context.Context, ops []*operation) {
	var messages []byte
	for _, op := range ops {
		if next := op.effect.wake; next != (lock.Owner{}) {
			s.Notify(op.change.ID, next)
			messages = append(append(messages, op.change.ID[:]...), next[:]...)
		}
	}
	if len(messages) > 0 && s.messenger != nil {
		s.messenger.Publish(ctx, messages)
	}
}

func (p *pending) fail(err error) {
	for _, op := range p.ops {
		op.err = err
	}
}

// A process that is close to the store could rewrite a bucket so fast that a distant process never wins a swap.
// To prevent that, a bucket counts as busy after busyStreak writes with no gap of quietTime. For the first
// quietTime of each period, only a process that has already lost two swaps may write a busy bucket.
const (
	period     = 500 * time.Millisecond
	quietTime  = 25 * time.Millisecond
	busyStreak = 50
)

// readAndSwap makes one attempt at the buckets in work, and deletes from work those that are finished.
func (s *Shared) readAndSwap(ctx context.Context, work map[int]*pending, round int) error {
	rows, clock, err := s.table.ReadBuckets(ctx, slices.Sorted(maps.Keys(work)))
	if err != nil {
		return err
	}
	now, busy := clock.UnixMicro(), false
	var writes []Row
	for _, row := range rows {
		p := work[row.Bucket]
		if p.isStoredIn(row) {
			delete(work, row.Bucket)
			continue
		}
		b, err := decode(row.Data)
		if err != nil {
			p.fail(storekit.Unavailable(err.Error(), err))
			delete(work, row.Bucket)
			continue
		}
		changed := p.apply(&b, now)
		if !changed {
			delete(work, row.Bucket)
			continue
		}
		b.countWrite(now)
		busy = busy || b.streak > busyStreak
		row.Data = b.encode()
		writes = append(writes, row)
		p.written = &row
	}
	if len(writes) == 0 {
		return nil
	}
	if quiet := quietTime - time.Duration(now)*time.Microsecond%period; busy && round < 2 && quiet > 0 {
		time.Sleep(quiet)
	}
	for _, p := range work {
		for _, op := range p.ops {
			op.sent = true
		}
	}
	all, err := s.table.SwapBuckets(ctx, writes)
	if all && err == nil {
		clear(work)
	}
	return err
}

// countWrite keeps the count by which a bucket is found to be busy.
func (b *bucket) countWrite(now micros) {
	b.streak++
	if now-b.written > quietTime.Microseconds() {
		b.streak = 0
	}
	b.written = now
}

// isStoredIn reports whether row is what the latest swap wrote. A swap that fails for some rows does not say which.
func (p *pending) isStoredIn(row Row) bool {
	return p.written != nil && p.written.Version+1 == row.Version && bytes.Equal(p.written.Data, row.Data)
}

// apply applies the operations to the bucket, and reports whether it must be written back.
//
// An earlier swap may have succeeded, and been overwritten before this process read the bucket again. A release
// that is then repeated finds nothing to release, so it keeps its earlier answer that the owner was the holder.
func (p *pending) apply(b *bucket, now micros) (changed bool) {
	for _, op := range p.ops {
		if op.arrived == 0 {
			op.arrived = arrival(&op.change, now)
		}
		wasHolder := op.effect.Held && op.change.Release != lock.Owner{}
		op.effect = b.apply(&op.change, now, op.arrived)
		op.effect.Held = op.effect.Held || wasHolder
		changed = changed || op.effect.changed
	}
	return changed
}
