package lockqueue

import (
	"context"
	"encoding/hex"
	"errors"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem/lock"
)

// delayedTable is the simplest Table, behind a network that delays each request and each reply.
type delayedTable struct {
	mu    *sync.Mutex
	rows  map[int]Row
	delay time.Duration
}

func (c delayedTable) roundTrip(act func()) {
	time.Sleep(c.delay)
	c.mu.Lock()
	act()
	c.mu.Unlock()
	time.Sleep(c.delay)
}

func (c delayedTable) ReadBuckets(ctx context.Context, buckets []int) (rows []Row, now time.Time, _ error) {
	c.roundTrip(func() {
		for _, bucket := range buckets {
			rows, now = append(rows, Row{bucket, c.rows[bucket].Version, c.rows[bucket].Data}), time.Now()
		}
	})
	return rows, now, ctx.Err()
}

func (c delayedTable) SwapBuckets(_ context.Context, rows []Row) (all bool, _ error) {
	all = true
	c.roundTrip(func() {
		for _, row := range rows {
			row.Version++
			if c.rows[row.Bucket].Version+1 == row.Version {
				c.rows[row.Bucket] = row
			} else {
				all = false
			}
		}
	})
	return all, nil
}

func TestADistantProcessGetsIntoABusyBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := delayedTable{new(sync.Mutex), map[int]Row{}, 100 * time.Microsecond}
		near := NewShared(table)
		defer near.Close()
		table.delay = 3 * time.Millisecond
		far := NewShared(table)
		defer far.Close()
		ctx, stop := context.WithTimeout(t.Context(), 10*time.Second)
		var busy sync.WaitGroup
		busy.Go(func() {
			for ctx.Err() == nil {
				_, _ = near.ChangeLock(ctx, lock.Change{Acquire: lock.Owner{1}, Lease: time.Hour}) // it ends with ctx
			}
		})
		for i := range byte(5) {
			start := time.Now()
			outcome, err := far.ChangeLock(ctx, lock.Change{ID: lock.ID{15: 1 + i}, Acquire: lock.Owner{2}, Lease: time.Hour})
			if took := time.Since(start); err != nil || outcome.Token == 0 || took > period+quietTime {
				t.Errorf("%+v after %v: %v", outcome, took, err)
			}
		}
		stop()
		busy.Wait()
	})
}

func TestFormatOneIsPinned(t *testing.T) {
	want := bucket{token: 300, written: 2, streak: 3, entries: []entry{{lock.ID{1}, lock.Owner{2}, 128, 0}, {lock.ID{1}, lock.Owner{3}, 5, 4}}}
	const zeros = "000000000000000000000000000000"
	stored, _ := hex.DecodeString("01ac020203" + "01" + zeros + "02" + zeros + "800100" + "01" + zeros + "03" + zeros + "0504")
	if got, err := decode(stored); err != nil || !reflect.DeepEqual(got, want) || string(want.encode()) != string(stored) || bucketOf(lock.ID{0xAB, 0xCD}) != 0x3CD {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, damaged := range [][]byte{stored[:len(stored)-1], append([]byte{2}, stored[1:]...)} {
		if _, err := decode(damaged); !errors.Is(err, errFormat) {
			t.Errorf("%x gave %v", damaged, err)
		}
	}
}
