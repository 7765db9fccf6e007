package lockqueue

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/idem/idem/internal/batch"
	"github.com/idem/idem/internal/deadline"
	"github.com/idem/idem/internal/rules"
	"github.com/idem/idem/lock"
)

// Row is a bucket as it is stored.
type Row struct {
	Bucket  int
	Version int64
	Data    []byte
}

// Table keeps the buckets. It holds nothing between calls, so a process that is paused holds nobody up.
// Lists are in the order of the buckets, and errors are in the terms of [lock.Backend].
type Table interface {
	// ReadBuckets also reads the store's clock.
	ReadBuckets(ctx context.Context, buckets []int) ([]Row, time.Time, error)
	// SwapBuckets writes each row whose version is still the one given, and adds one to
	// that. It reports whether it wrote them all.
	SwapBuckets(ctx context.Context, rows []Row) (all bool, err error)
}

// Messenger is a [Table] whose store can wake the waiters of other processes.
type Messenger interface {
	Announce(ctx context.Context, messages []byte)
	Listen(ctx context.Context, ring func(lock.ID, lock.Owner))
}

// Shared is a [lock.Backend] on a table. Concurrent changes share one read and one write.
type Shared struct {
	*Bells
	table     Table
	messenger Messenger
	changes   *batch.Batcher[*operation]
}

type operation struct {
	change  lock.Change
	arrived micros
	effect  effect
	sent    bool // in a write, which may have been applied
	err     error
}

// NewShared starts a goroutine, which Close stops.
func NewShared(table Table) *Shared {
	s := &Shared{Bells: NewBells(nil), table: table}
	if s.messenger, _ = table.(Messenger); s.messenger != nil {
		s.Bells = NewBells(s.messenger.Listen)
	}
	s.changes = batch.New(batch.Options{MaxSize: 100, Timeout: deadline.CallTime}, s.serve)
	return s
}

// Close finishes the calls under way.
func (s *Shared) Close() {
	s.changes.Close()
	s.Bells.Close()
}

// ChangeLock implements [lock.Backend].
func (s *Shared) ChangeLock(ctx context.Context, change lock.Change) (lock.Outcome, error) {
	op := &operation{change: change}
	if err := s.changes.Do(ctx, op); err != nil {
		return lock.Outcome{}, rules.NotSent(err)
	} else if op.sent {
		return op.effect.Outcome, rules.InDoubt(op.err)
	}
	return op.effect.Outcome, op.err
}

// pending is the changes to one bucket.
type pending struct {
	ops     []*operation
	written *Row // by the latest swap, if that was not known to have taken
}

func (s *Shared) serve(ctx context.Context, ops []*operation) {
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
		err = s.try(ctx, work, round)
	}
	for _, p := range work {
		p.fail(err)
	}
	var messages []byte
	for _, op := range ops {
		if next := op.effect.wake; next != (lock.Owner{}) {
			s.Ring(op.change.ID, next)
			messages = append(append(messages, op.change.ID[:]...), next[:]...)
		}
	}
	if len(messages) > 0 && s.messenger != nil {
		s.messenger.Announce(ctx, messages)
	}
}

func (p *pending) fail(err error) {
	for _, op := range p.ops {
		op.err = err
	}
}

// A process that is near the store could rewrite a busy bucket so fast that a distant one never
// gets a swap in. So at the start of each period, such a bucket is left to those who have lost one.
const (
	period     = 500 * time.Millisecond
	quietTime  = 25 * time.Millisecond
	busyStreak = 50
)

// try takes from work what it finishes.
func (s *Shared) try(ctx context.Context, work map[int]*pending, round int) error {
	rows, clock, err := s.table.ReadBuckets(ctx, slices.Sorted(maps.Keys(work)))
	if err != nil {
		return err
	}
	now, busy := clock.UnixMicro(), false
	var writes []Row
	for _, row := range rows {
		p := work[row.Bucket]
		if p.written != nil && p.written.Version+1 == row.Version && bytes.Equal(p.written.Data, row.Data) {
			delete(work, row.Bucket)
			continue
		}
		b, err := decode(row.Data)
		if err != nil {
			p.fail(rules.Unavailable(err.Error(), err))
		}
		if err != nil || !p.apply(&b, now) {
			delete(work, row.Bucket)
			continue
		}
		if b.streak++; now-b.written > quietTime.Microseconds() {
			b.streak = 0
		}
		b.written, busy = now, busy || b.streak > busyStreak
		row.Data = b.encode()
		writes, p.written = append(writes, row), &row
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

// apply may be repeating changes whose swap took, but was overwritten before that could be seen.
func (p *pending) apply(b *bucket, now micros) (changed bool) {
	for _, op := range p.ops {
		if op.arrived == 0 {
			op.arrived = arrival(&op.change, now)
		}
		wasHolder := op.effect.Held && op.change.Release != lock.Owner{}
		op.effect = b.apply(&op.change, now, op.arrived)
		op.effect.Held, changed = op.effect.Held || wasHolder, changed || op.effect.changed
	}
	return changed
}
