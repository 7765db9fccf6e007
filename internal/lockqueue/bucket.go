// Package lockqueue holds the rules of a [lock.Backend], for every store that cannot run them itself.
//
// Locks are spread over a fixed number of buckets. A bucket lists those who hold or wait for its locks, and counts
// its fencing tokens. So a name leaves nothing behind, and yet its tokens keep rising.
package lockqueue

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/idem/idem/internal/wire"
	"github.com/idem/idem/lock"
)

// Buckets is part of the stored format.
const Buckets = 1024

func bucketOf(id lock.ID) int { return int(binary.BigEndian.Uint16(id[:])) % Buckets }

// micros is a time on the store's clock, in Unix microseconds, or a duration.
type micros = int64

type entry struct {
	id      lock.ID
	owner   lock.Owner
	until   micros
	arrived micros // zero for the holder
}

type bucket struct {
	token   int64
	written micros
	streak  int64 // how many writes have followed each other closely
	entries []entry
}

// effect is what a change did.
type effect struct {
	lock.Outcome
	changed bool
	wake    lock.Owner
}

// apply takes the time by the store's clock at which the change's Acquire began to wait.
func (b *bucket) apply(change *lock.Change, now, arrived micros) (e effect) {
	b.entries = slices.DeleteFunc(b.entries, func(e entry) bool { return e.until <= now })
	until := now + change.Lease.Microseconds()
	if i := b.find(change.ID, change.Renew); i >= 0 && b.entries[i].arrived == 0 {
		e.Held, e.changed = true, until > b.entries[i].until
		b.entries[i].until = max(b.entries[i].until, until)
	}
	released := false
	if i := b.find(change.ID, change.Release); i >= 0 {
		e.Held, e.changed, released = b.entries[i].arrived == 0, true, true
		b.entries = slices.Delete(b.entries, i, i+1)
	}
	if change.Acquire != (lock.Owner{}) {
		b.acquire(change, now, arrived, &e)
	}
	if i := b.front(change.ID); released && i >= 0 && b.entries[i].arrived != 0 {
		e.wake = b.entries[i].owner
	}
	if len(b.entries) == 0 {
		b.entries = nil
	}
	return e
}

func (b *bucket) acquire(change *lock.Change, now, arrived micros, e *effect) {
	i := b.find(change.ID, change.Acquire)
	if i < 0 {
		i, b.entries = len(b.entries), append(b.entries, entry{id: change.ID, owner: change.Acquire, arrived: max(arrived, 1)})
	}
	switch mine, stay := &b.entries[i], change.Stay.Microseconds(); {
	case b.front(change.ID) == i:
		if mine.arrived != 0 {
			mine.arrived, mine.until = 0, 0
		}
		// The clock keeps tokens rising even if the count is lost.
		b.token, mine.until = max(b.token+1, now), max(mine.until, now+change.Lease.Microseconds())
		e.Token, e.changed = b.token, true
	case mine.until == 0 && stay == 0:
		b.entries = b.entries[:i]
	case mine.until < now+stay/2:
		mine.until, e.changed = now+stay, true
	}
}

func (b *bucket) find(id lock.ID, owner lock.Owner) int {
	if owner == (lock.Owner{}) {
		return -1
	}
	return slices.IndexFunc(b.entries, func(e entry) bool { return e.owner == owner && e.id == id })
}

// front finds the holder, or else whoever has waited longest.
func (b *bucket) front(id lock.ID) int {
	first := -1
	for i := range b.entries {
		if e := &b.entries[i]; e.id == id && (first < 0 || e.arrived < b.entries[first].arrived) {
			first = i
		}
	}
	return first
}

func arrival(change *lock.Change, now micros) micros {
	if change.Since.IsZero() {
		return now
	}
	return now - time.Since(change.Since).Microseconds()
}

const format = 1

var errFormat = errors.New("its locks have a format that this release cannot read: upgrade idem")

func (b *bucket) encode() []byte {
	data := append(make([]byte, 0, 32+50*len(b.entries)), format)
	for _, n := range []int64{b.token, b.written, b.streak} {
		data = wire.AppendUint(data, uint64(n))
	}
	for i := range b.entries {
		e := &b.entries[i]
		data = wire.AppendUint(wire.AppendUint(append(append(data, e.id[:]...), e.owner[:]...), uint64(e.until)), uint64(e.arrived))
	}
	return data
}

// decode takes nothing for a bucket that was never used.
func decode(data []byte) (b bucket, err error) {
	if len(data) == 0 {
		return b, nil
	}
	r := wire.NewReader(data[1:])
	b.token, b.written, b.streak = int64(r.Uint()), int64(r.Uint()), int64(r.Uint())
	for len(r.Rest()) > 0 {
		var e entry
		copy(e.id[:], r.Fixed(len(e.id)))
		copy(e.owner[:], r.Fixed(len(e.owner)))
		e.until, e.arrived = int64(r.Uint()), int64(r.Uint())
		b.entries = append(b.entries, e)
	}
	if data[0] != format || !r.OK() {
		return bucket{}, errFormat
	}
	return b, nil
}
