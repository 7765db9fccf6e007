// Package memstore keeps records in the memory of one process.
//
// It protects against retries, double clicks and races, but it forgets
// everything when the process ends, and other instances cannot see it. Use it
// for tests, and where a repeat after a restart does no harm.
package memstore

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
	"github.com/idem/idem/store/storekit/lockqueue"
)

// Options configure a [Store]. The zero value is the default.
type Options struct {
	// MaxBytes limits the memory of the records. Past it, new keys are refused as
	// overloaded until old ones expire; a live record is never evicted. Default: 1 GiB,
	// and at most half of GOMEMLIMIT.
	MaxBytes int64
}

const (
	shardBits     = 6
	sweepInterval = time.Second
)

// Store is an [idem.Store], and a [lock.Backend], in memory.
type Store struct {
	shards      [1 << shardBits]shard
	seed        maphash.Seed
	epoch       time.Time
	epochMillis millis
	bytes       usage
	locks       *lockqueue.Memory

	stopSweeper func()
}

// usage counts the memory of the records.
type usage struct {
	limit int64
	// Every core writes used. The padding gives it a cache line of its own, so that those writes do not slow the reads of other fields.
	_    [56]byte
	used atomic.Int64
	_    [56]byte
}

var _ idem.Store = (*Store)(nil)

// New returns an empty store. Close stops its sweeper.
func New(options Options) *Store {
	s := &Store{seed: maphash.MakeSeed(), epoch: time.Now(), locks: lockqueue.NewMemory()}
	s.epochMillis = s.epoch.UnixMilli()
	s.bytes.limit = cmp.Or(max(options.MaxBytes, 0), min(1<<30, debug.SetMemoryLimit(-1)/2))
	for i := range s.shards {
		s.shards[i].done.bytes = &s.bytes
	}
	s.stopSweeper = storekit.Every(context.Background(), sweepInterval, s.sweep)
	return s
}

// Close stops the sweeper.
func (s *Store) Close() error {
	s.stopSweeper()
	return nil
}

// Bytes returns what counts against MaxBytes now.
func (s *Store) Bytes() int64 { return s.bytes.used.Load() }

// millis is a time or a duration in milliseconds. Times count from the store's
// start, on the monotonic clock, so that setting the system clock expires nothing.
type millis = int64

func (s *Store) now() millis { return time.Since(s.epoch).Milliseconds() }

func (s *Store) hash(id idem.ID) uint64 { return maphash.Comparable(s.seed, id) }

// lock returns the id's shard, locked. The clock is read under the lock, so
// that no call sees an earlier time than the call before it.
func (s *Store) lock(id idem.ID) (sh *shard, hash uint64, now millis) {
	hash = s.hash(id)
	sh = &s.shards[hash%uint64(len(s.shards))]
	sh.mu.Lock()
	return sh, hash, s.now()
}

func (s *Store) export(r *idem.Record, id *idem.ID, e *entry, now millis) {
	r.ID, r.ReadAt = *id, s.time(now)
	if e.state != idem.Absent {
		r.State, r.Owner, r.Meta, r.Result = e.state, e.owner, e.meta, e.result
		r.ClaimedAt, r.LeaseUntil, r.ExpiresAt = s.time(e.claimedAt), s.time(e.leaseUntil), s.time(e.expiresAt)
	}
}

func (s *Store) time(t millis) time.Time { return time.UnixMilli(s.epochMillis + t) }

// Claim implements [idem.Store].
func (s *Store) Claim(_ context.Context, claim idem.Claim) (record idem.Record, _ error) {
	sh, hash, now := s.lock(claim.ID)
	defer sh.mu.Unlock()
	var e entry
	sh.find(&claim.ID, hash, now, &e)
	if !e.found(now).YieldsTo(&claim) || sh.tombstones[claim.Owner] > now {
		s.export(&record, &claim.ID, &e, now)
		return record, nil
	}
	if s.Bytes() >= s.bytes.limit {
		cause := fmt.Sprintf("The in-memory store has reached its limit of %d bytes, and the request was not run.", s.bytes.limit)
		return record, idem.RetryLater(idem.ErrOverloaded, cause, nil)
	}
	e = entry{state: idem.Running, owner: claim.Owner, meta: bytes.Clone(claim.Meta), claimedAt: now}
	e.hold(now, claim.For, claim.Keep)
	sh.putOpen(claim.ID, e)
	record.ID, record.State, record.Owner = claim.ID, e.state, e.owner
	return record, nil
}

// Get implements [idem.Store].
func (s *Store) Get(_ context.Context, id idem.ID) (record idem.Record, _ error) {
	sh, hash, now := s.lock(id)
	var e entry
	sh.find(&id, hash, now, &e)
	sh.mu.Unlock()
	s.export(&record, &id, &e, now)
	return record, nil
}

// Renew implements [idem.Store].
func (s *Store) Renew(_ context.Context, leases []idem.Lease) (lost []idem.Lease, err error) {
	for _, lease := range leases {
		sh, _, now := s.lock(lease.ID)
		if e := sh.open[lease.ID]; e.found(now).Renews(lease.Owner) {
			e.hold(now, lease.For, lease.Keep)
			sh.open[lease.ID] = e
		} else {
			lost = append(lost, lease)
		}
		sh.mu.Unlock()
	}
	return lost, nil
}

// Finish implements [idem.Store]. A result is always taken, whatever the limit
// says: its work has already run.
func (s *Store) Finish(_ context.Context, finish idem.Finish) error {
	sh, hash, now := s.lock(finish.ID)
	defer sh.mu.Unlock()
	if storekit.LeavesTombstone(&finish) {
		sh.addTombstone(finish.Owner, now+finish.Keep.Milliseconds())
	}
	var e entry
	sh.find(&finish.ID, hash, now, &e)
	if takes, err := e.found(now).Takes(&finish); !takes {
		return err
	}
	e.state = finish.State
	e.hold(now, finish.Linger, finish.Keep)
	if e.state == idem.Unknown {
		sh.open[finish.ID] = e
		return nil
	}
	sh.deleteOpen(finish.ID, &e)
	if e.state == idem.Done {
		e.result = finish.Result
		sh.done.add(&finish.ID, hash, &e)
	}
	return nil
}

func (s *Store) sweep(context.Context) (more bool) {
	for i := range s.shards {
		s.shards[i].sweep(s.now(), s.hash)
	}
	return false
}
