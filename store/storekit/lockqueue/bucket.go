// Package lockqueue implements the rules of a [lock.Backend] in Go, for the stores that cannot run them on the server.
//
// To add locks to a store, implement [Table] and call [NewShared]. If the store can also send messages, implement
// [Messenger], so that waiters wake before their next poll. A store that runs the rules on its server, as that for
// Redis does, needs only a [Notifier]. Check the result with package locktest. The example of package storekit has a Table.
//
// Locks are spread over a fixed number of buckets. A bucket lists the holders and waiters of its locks, and keeps
// the latest fencing token. A lock that nobody uses therefore takes no space, and yet its tokens keep rising.
package lockqueue

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/idem/idem/lock"
)

// Buckets is the number of buckets. It is part of the stored format, and cannot change.
const Buckets = 1024

func bucketOf(id lock.ID) int { return int(binary.BigEndian.Uint16(id[:])) % Buckets }

// micros is a time on the store's clock, in Unix microseconds, or a duration in microseconds.
type micros = int64

// entry is the holder of a lock, or one of its waiters.
type entry struct {
	id      lock.ID
	owner   lock.Owner
	expires micros
	arrived micros // when a waiter began to wait; zero for the holder, which puts the holder first in the queue
}

func (e *entry) isHolder() bool { return e.arrived == 0 }

type bucket struct {
	token   int64  // the latest fencing token
	written micros // the time of the latest write
	streak  int64  // how many writes have followed each other closely; see busyStreak
	entries []entry
}

// effect is what a change did to a bucket.
type effect struct {
	lock.Outcome
	changed bool       // the bucket must be written back
	wake    lock.Owner // the waiter that can now take the lock, if any
}

// apply makes a change to the bucket. arrived is when the change's Acquire began to wait, by the store's clock.
func (b *bucket) apply(change *lock.Change, now, arrived micros) (result effect) {
	b.entries = slices.DeleteFunc(b.entries, func(e entry) bool { return e.expires <= now })
	b.renew(change, now, &result)
	released := b.release(change, &result)
	if change.Acquire != (lock.Owner{}) {
		b.acquire(change, now, arrived, &result)
	}
	if i := b.front(change.ID); released && i >= 0 && !b.entries[i].isHolder() {
		result.wake = b.entries[i].owner
	}
	if len(b.entries) == 0 {
		b.entries = nil // frees the memory
	}
	return result
}

// renew extends the holder's lease. It never shortens the lease.
func (b *bucket) renew(change *lock.Change, now micros, result *effect) {
	i := b.find(change.ID, change.Renew)
	if i < 0 || !b.entries[i].isHolder() {
		return
	}
	result.Held = true
	if expires := now + change.Lease.Microseconds(); expires > b.entries[i].expires {
		b.entries[i].expires = expires
		result.changed = true
	}
}

// release removes the holder or a waiter, and reports whether it was there.
func (b *bucket) release(change *lock.Change, result *effect) bool {
	i := b.find(change.ID, change.Release)
	if i < 0 {
		return false
	}
	result.Held, result.changed = b.entries[i].isHolder(), true
	b.entries = slices.Delete(b.entries, i, i+1)
	return true
}

// acquire grants the lock to an owner that is first in the queue. Any other owner stays in the queue if it asks to.
func (b *bucket) acquire(change *lock.Change, now, arrived micros, result *effect) {
	i := b.find(change.ID, change.Acquire)
	isNew := i < 0
	if isNew {
		i = len(b.entries)
		b.entries = append(b.entries, entry{id: change.ID, owner: change.Acquire, arrived: max(arrived, 1)})
	}
	mine, stay := &b.entries[i], change.Stay.Microseconds()
	switch {
	case b.front(change.ID) == i:
		if !mine.isHolder() {
			mine.arrived, mine.expires = 0, 0
		}
		mine.expires = max(mine.expires, now+change.Lease.Microseconds())
		// A token is never less than the time, so tokens keep rising even if the store loses the bucket.
		b.token = max(b.token+1, now)
		result.Token, result.changed = b.token, true
	case isNew && stay == 0:
		b.entries = b.entries[:i]
	case mine.expires < now+stay/2: // extending only now and then spares most polls a write
		mine.expires = now + stay
		result.changed = true
	}
}

// find returns the index of the owner's entry, or -1.
func (b *bucket) find(id lock.ID, owner lock.Owner) int {
	if owner == (lock.Owner{}) {
		return -1
	}
	return slices.IndexFunc(b.entries, func(e entry) bool { return e.owner == owner && e.id == id })
}

// front returns the index of the lock's holder, or else of the waiter that has waited longest, or else -1.
func (b *bucket) front(id lock.ID) int {
	first := -1
	for i := range b.entries {
		if e := &b.entries[i]; e.id == id && (first < 0 || e.arrived < b.entries[first].arrived) {
			first = i
		}
	}
	return first
}

// arrival converts the time at which a change's Acquire began to wait from the caller's clock to the store's.
func arrival(change *lock.Change, now micros) micros {
	if change.Since.IsZero() {
		return now
	}
	return now - time.Since(change.Since).Microseconds()
}
