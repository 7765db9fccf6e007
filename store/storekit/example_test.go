package storekit_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
	"github.com/idem/idem/store/storekit/lockqueue"
)

// server stands for a database. Each of its methods is one atomic step, as one statement would be.
// A real store would also delete expired rows, with [storekit.Every].
type server struct {
	mu      sync.Mutex
	rows    map[idem.ID]storekit.Row
	buckets [lockqueue.Buckets]lockqueue.Row
}

func newServer() *server { return &server{rows: map[idem.ID]storekit.Row{}} }

func (s *server) get(id idem.ID) storekit.Row {
	row := s.rows[id]
	row.ID, row.ReadAt = id, time.Now()
	return row
}

// put copies the slices, because a store must not keep its caller's.
func (s *server) put(row storekit.Row) {
	row.Exists, row.Meta, row.Result = true, bytes.Clone(row.Meta), bytes.Clone(row.Result)
	s.rows[row.ID] = row
}

func (s *server) extend(row storekit.Row, lease, keep time.Duration) {
	row.LeaseUntil = row.ReadAt.Add(lease)
	row.ExpiresAt = row.LeaseUntil.Add(keep)
	row.Version++
	s.put(row)
}

func (s *server) Now(context.Context) (time.Time, error) { return time.Now(), nil }

func (s *server) Read(ctx context.Context, id idem.ID) (storekit.Row, error) {
	return s.ReadWhole(ctx, id)
}

func (s *server) ReadWhole(_ context.Context, id idem.ID) (storekit.Row, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.get(id), nil
}

func (s *server) Insert(_ context.Context, claim *idem.Claim) (created bool, row storekit.Row, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	row = s.get(claim.ID)
	if row.Exists {
		return false, row, nil
	}
	row.State, row.Owner, row.Meta, row.ClaimedAt = idem.Running, claim.Owner, claim.Meta, row.ReadAt
	s.extend(row, claim.For, claim.Keep)
	return true, storekit.Row{}, nil
}

func (s *server) Update(_ context.Context, finish *idem.Finish) (applied bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	row := s.get(finish.ID)
	record := row.Live()
	applied, _ = storekit.FoundIn(&record).Takes(finish) // the store finds out why not
	if applied {
		row.State, row.Result = finish.State, finish.Result
		s.extend(row, finish.Linger, finish.Keep)
	}
	return applied, nil
}

func (s *server) Swap(_ context.Context, old, next *storekit.Row) (swapped bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := s.get(old.ID)
	switch {
	case stored.Exists != old.Exists || stored.Owner != old.Owner || stored.Version != old.Version:
		return false, nil
	case next == nil:
		delete(s.rows, old.ID)
	default:
		s.put(*next)
	}
	return true, nil
}

func (s *server) Renew(_ context.Context, leases []idem.Lease) (lost []idem.Lease, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, lease := range leases {
		row := s.get(lease.ID)
		if storekit.FoundIn(&row.Record).Renews(lease.Owner) {
			s.extend(row, lease.For, lease.Keep)
		} else {
			lost = append(lost, lease)
		}
	}
	return lost, nil
}

func (s *server) List(_ context.Context, query idem.Query) (page idem.Page, err error) {
	after, err := hex.DecodeString(query.After)
	if err != nil {
		return page, storekit.BadCursor(query)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range slices.SortedFunc(maps.Keys(s.rows), func(a, b idem.ID) int { return bytes.Compare(a[:], b[:]) }) {
		row := s.get(id)
		record := row.Live()
		if bytes.Compare(id[:], after) <= 0 || record.State == idem.Absent || query.Unfinished && record.State == idem.Done {
			continue
		}
		record.Result = nil
		page.Records = append(page.Records, record)
		if len(page.Records) == query.Limit {
			page.Next = id.String()
			break
		}
	}
	return page, nil
}

// ReadBuckets and SwapBuckets are all that locks need: pass the server to [lockqueue.NewShared].
func (s *server) ReadBuckets(_ context.Context, buckets []int) (rows []lockqueue.Row, now time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, bucket := range buckets {
		row := s.buckets[bucket]
		row.Bucket = bucket
		rows = append(rows, row)
	}
	return rows, time.Now(), nil
}

func (s *server) SwapBuckets(_ context.Context, rows []lockqueue.Row) (all bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all = true
	for _, row := range rows {
		if s.buckets[row.Bucket].Version != row.Version {
			all = false
			continue
		}
		s.buckets[row.Bucket] = lockqueue.Row{Version: row.Version + 1, Data: bytes.Clone(row.Data)}
	}
	return all, nil
}

// This is a whole store, with locks, on a stand-in for a database.
func Example() {
	ctx := context.Background()
	engine, err := idem.New(storekit.NewTableStore(newServer()), idem.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for attempt := range 2 {
		fmt.Println(idem.Do(ctx, engine, idem.Call{Op: "charge", Key: "k"}, func(context.Context) (int, error) { return attempt, nil }))
	}
	fmt.Println(engine.Shutdown(ctx))
	// Output:
	// 0 <nil>
	// 0 <nil>
	// <nil>
}
