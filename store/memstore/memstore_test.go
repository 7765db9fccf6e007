package memstore_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/store/memstore"
	"github.com/idem/idem/store/storetest"
)

func TestSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T) (a, b idem.Store) {
		store := testkit.MemoryStore(t)
		return store, store
	})
}

func newEngine(t *testing.T, store idem.Store, retention time.Duration) *idem.Engine {
	t.Helper()
	engine := testkit.Must(idem.New(store, idem.Options{Policy: idem.Policy{Retention: retention}, Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { testkit.Check(engine.Shutdown(context.Background())) })
	return engine
}

func echo(engine *idem.Engine, key int, value string) (string, error) {
	return idem.Do(context.Background(), engine, idem.Call{Op: "echo", Key: strconv.Itoa(key)},
		func(context.Context) (string, error) { return value, nil })
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the first leaves what pools held
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestExpiredKeysLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := testkit.MemoryStore(t)
		engine := newEngine(t, store, time.Second)
		start := liveHeap()
		var duplicates sync.WaitGroup
		for key := range 2000 { // these have waiters
			duplicates.Go(func() {
				testkit.Must(idem.Do(t.Context(), engine, idem.Call{Op: "slow", Key: strconv.Itoa(key / 2)}, func(context.Context) (int, error) {
					time.Sleep(time.Millisecond)
					return 1, nil
				}))
			})
		}
		duplicates.Wait()
		for key := range 200_000 {
			testkit.Must(echo(engine, key, "a result"))
		}
		full := liveHeap() - start
		time.Sleep(5 * time.Second)
		left := liveHeap() - start
		// The runtime keeps the descriptors of finished goroutines.
		if page := testkit.Must(store.List(t.Context(), idem.Query{Limit: 1})); len(page.Records) > 0 || store.Bytes() != 0 || left > full/10 {
			t.Fatalf("left: %d records, %d counted bytes, and %d of %d bytes of heap", len(page.Records), store.Bytes(), left, full)
		}
	})
}

func TestFullStoreRefusesNewKeysAndEvictsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New(memstore.Options{MaxBytes: 1 << 20})
		t.Cleanup(func() { testkit.Check(store.Close()) })
		engine, value := newEngine(t, store, time.Minute), strings.Repeat("v", 500)
		stored := 0
		var err error
		for ; stored < 10_000; stored++ {
			if _, err = echo(engine, stored, value); err != nil {
				break
			}
		}
		if !errors.Is(err, idem.ErrOverloaded) || stored < 500 || store.Bytes() > 1<<20+64<<10 {
			t.Fatalf("after %d records and %d bytes: %v", stored, store.Bytes(), err)
		}
		for key := range stored {
			if got, err := echo(engine, key, "again"); got != value || err != nil {
				t.Fatalf("key %d gave %.10q, %v", key, got, err)
			}
		}
		time.Sleep(2 * time.Minute)
		testkit.Must(echo(engine, stored, value))
	})
}

// The arena and its index are checked against a plain map, through growth, reuse and sweeps.
func TestStoreAgreesWithAMap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type kept struct {
			result string
			until  time.Time
		}
		store, model, random := testkit.MemoryStore(t), map[idem.ID]kept{}, rand.New(rand.NewPCG(1, 2))
		for step := range 60_000 {
			if step%200 == 0 {
				time.Sleep(time.Duration(random.IntN(700)) * time.Millisecond)
			}
			id, owner := idem.Identity{Key: strconv.Itoa(random.IntN(8000))}.ID(), idem.Owner{byte(step), byte(step >> 8), 1}
			record := testkit.Must(store.Claim(t.Context(), idem.Claim{Lease: idem.Lease{ID: id, Owner: owner, For: time.Hour}}))
			if want := model[id]; time.Now().Before(want.until) {
				if record.State != idem.Done || string(record.Result) != want.result {
					t.Fatalf("step %d: a live record is %v with %.20q", step, record.State, record.Result)
				}
				continue
			}
			result := strings.Repeat(strconv.Itoa(step), []int{0, 3, 40, 40, 40, 3000}[random.IntN(6)])
			keep := time.Duration(1+random.IntN(1<<random.IntN(16))) * time.Millisecond
			if err := store.Finish(t.Context(), idem.Finish{ID: id, Owner: owner, State: idem.Done, Result: []byte(result), Keep: keep}); err != nil {
				t.Fatalf("step %d: an expired record was %v: %v", step, record.State, err)
			}
			model[id] = kept{result, time.Now().Add(keep)}
		}
		if time.Sleep(time.Minute); store.Bytes() != 0 {
			t.Fatalf("%d bytes are still counted", store.Bytes())
		}
	})
}
