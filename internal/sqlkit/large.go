package sqlkit

import (
	"context"
	"maps"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

const (
	// A read that has met floodBytes of large results, and has taken floodReadTime, starts a flood.
	floodBytes    = 16 << 20
	floodReadTime = 50 * time.Millisecond
	floodTime     = 3 * time.Second
	// floodResultSize is the least that a result is taken for during a flood: the default limit of a response.
	floodResultSize = 4 << 20
	// Of more than maxUnsampled rows, sampleSize are read first, so that a flood is noticed before it has cost much.
	maxUnsampled = 32
	sampleSize   = 8
)

// flood is a time in which many callers ask for large results.
type flood struct {
	until      time.Time
	resultSize int64
}

// readDeferring reads rows, and defers their large results.
//
// MySQL reads a whole blob to learn its length, so a flood of retries of large results would hold up the batches
// that all callers share. During a flood no length is asked for: every result is deferred, and waits its turn as a large one.
func (t *Table) readDeferring(ctx context.Context, ids []idem.ID) (map[idem.ID]storekit.Row, error) {
	if !t.dialect.LengthIsCostly() {
		return t.read(ctx, t.db, ids, smallResult)
	}
	if len(ids) <= maxUnsampled {
		return t.readUnlessFlooded(ctx, ids)
	}
	sample, err := t.readUnlessFlooded(ctx, ids[:sampleSize])
	if err != nil {
		return nil, err
	}
	rows, err := t.readUnlessFlooded(ctx, ids[sampleSize:])
	maps.Copy(rows, sample)
	return rows, err
}

func (t *Table) readUnlessFlooded(ctx context.Context, ids []idem.ID) (map[idem.ID]storekit.Row, error) {
	start := time.Now()
	if current := t.flood.Load(); current != nil && start.Before(current.until) {
		rows, err := t.read(ctx, t.db, ids, noResult)
		for id, row := range rows {
			if row.State == idem.Done {
				row.Deferred = current.resultSize
				rows[id] = row
			}
		}
		return rows, err
	}
	rows, err := t.read(ctx, t.db, ids, smallResult)
	var total, largest int64
	for _, row := range rows {
		total, largest = total+row.Deferred, max(largest, row.Deferred)
	}
	if total >= floodBytes && time.Since(start) >= floodReadTime {
		t.flood.Store(&flood{time.Now().Add(floodTime), max(largest, floodResultSize)})
	}
	return rows, err
}
