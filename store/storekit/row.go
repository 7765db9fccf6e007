package storekit

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/idem/idem"
)

// Row is all that a [Table] holds under an id. Its record may have expired. In a row that
// exists only for its tombstones, the record's State is [idem.Absent].
type Row struct {
	idem.Record
	// Exists is false if the table has no row with this id.
	Exists bool
	// Version is raised by every write. Together with the owner it tells whether the row has changed.
	Version int64
	// Tombstones must be stored as they are. They are part of the row so that one atomic step sees both them
	// and the record. Each has 24 bytes: an owner, and the time at which it ends in Unix milliseconds.
	Tombstones []byte
	// Deferred is the size of a large result that [Table.Read] has left out, or zero. Such a row must not be written back.
	Deferred int64
}

const tombstoneSize = len(idem.Owner{}) + 8

// TombstonesIntact reports false if the tombstones are cut short. A table should check this in each row that it reads.
func (r *Row) TombstonesIntact() bool { return len(r.Tombstones)%tombstoneSize == 0 }

// Live returns the record as a store reports it: one that has expired by ReadAt is absent.
func (r *Row) Live() idem.Record {
	if !r.Exists || r.State == idem.Absent || !r.ExpiresAt.After(r.ReadAt) {
		return idem.Record{ID: r.ID, ReadAt: r.ReadAt}
	}
	return r.Record
}

func (r *Row) defersLiveResult() bool { return r.Deferred > 0 && r.Live().State == idem.Done }

func endOf(tombstone []byte) int64 {
	return int64(binary.BigEndian.Uint64(tombstone[len(idem.Owner{}):]))
}

// TombstonesEnd returns when the last tombstone ends, in Unix milliseconds, or 0 if there is none.
// A table may delete the row once both this time and ExpiresAt have passed.
func (r *Row) TombstonesEnd() (until int64) {
	for tombstone := range slices.Chunk(r.Tombstones, tombstoneSize) {
		until = max(until, endOf(tombstone))
	}
	return until
}

func (r *Row) hasTombstone(owner idem.Owner) bool {
	for tombstone := range slices.Chunk(r.Tombstones, tombstoneSize) {
		if idem.Owner(tombstone) == owner && endOf(tombstone) > r.ReadAt.UnixMilli() {
			return true
		}
	}
	return false
}

// successor returns the next version of the row, with this record and the tombstones that have not ended.
func (r *Row) successor(record idem.Record) *Row {
	next := &Row{Record: record, Exists: true, Version: r.Version + 1}
	if record.State == idem.Absent {
		// The owner stays, so that the row is never mistaken for one that came before it.
		next.Record = idem.Record{ID: r.ID, Owner: r.Owner, ClaimedAt: r.ReadAt, LeaseUntil: r.ReadAt, ExpiresAt: r.ReadAt}
	}
	for tombstone := range slices.Chunk(r.Tombstones, tombstoneSize) {
		if endOf(tombstone) > r.ReadAt.UnixMilli() {
			next.Tombstones = append(next.Tombstones, tombstone...)
		}
	}
	return next
}

func (r *Row) addTombstone(owner idem.Owner, until time.Time) {
	r.Tombstones = binary.BigEndian.AppendUint64(append(r.Tombstones, owner[:]...), uint64(until.UnixMilli()))
}
