package remote

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/idem/idem"
)

// Row is all that a table holds under an id. Its record may be expired, or
// Absent in a row that only bars owners.
type Row struct {
	idem.Record
	Exists bool
	// Version changes with every write under one owner.
	Version int64
	// Bars holds 24 bytes for each barred owner: the owner, and until when in Unix
	// milliseconds. They live in the row so that one atomic step sees both.
	Bars []byte
	// Deferred is the size of a large result that was not read, or zero. Such a row must not be written back.
	Deferred int64
}

const barSize = len(idem.Owner{}) + 8

// WholeBars reports false for a row that is damaged there.
func (r *Row) WholeBars() bool { return len(r.Bars)%barSize == 0 }

// Live returns the record as a store reports it.
func (r *Row) Live() idem.Record {
	if !r.Exists || r.State == idem.Absent || !r.ExpiresAt.After(r.ReadAt) {
		return idem.Record{ID: r.ID, ReadAt: r.ReadAt}
	}
	return r.Record
}

func (r *Row) defersLiveResult() bool { return r.Deferred > 0 && r.Live().State == idem.Done }

func barEnd(bar []byte) int64 { return int64(binary.BigEndian.Uint64(bar[len(idem.Owner{}):])) }

// BarredUntil returns until when the row is needed for its bars, in Unix milliseconds, or 0.
func (r *Row) BarredUntil() (until int64) {
	for bar := range slices.Chunk(r.Bars, barSize) {
		until = max(until, barEnd(bar))
	}
	return until
}

func (r *Row) bars(owner idem.Owner) bool {
	for bar := range slices.Chunk(r.Bars, barSize) {
		if idem.Owner(bar) == owner && barEnd(bar) > r.ReadAt.UnixMilli() {
			return true
		}
	}
	return false
}

// successor returns the next version of the row, with this record and the bars that still hold.
func (r *Row) successor(record idem.Record) *Row {
	next := &Row{Record: record, Exists: true, Version: r.Version + 1}
	if record.State == idem.Absent {
		// The owner stays, so that the row is never mistaken for one that came before it.
		next.Record = idem.Record{ID: r.ID, Owner: r.Owner, ClaimedAt: r.ReadAt, LeaseUntil: r.ReadAt, ExpiresAt: r.ReadAt}
	}
	for bar := range slices.Chunk(r.Bars, barSize) {
		if barEnd(bar) > r.ReadAt.UnixMilli() {
			next.Bars = append(next.Bars, bar...)
		}
	}
	return next
}

func (r *Row) bar(owner idem.Owner, until time.Time) {
	r.Bars = binary.BigEndian.AppendUint64(append(r.Bars, owner[:]...), uint64(until.UnixMilli()))
}
