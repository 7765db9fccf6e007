//go:build unix

package main

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/storeurl"
)

const roomyMemory = "memory:?max_size=16GiB"

func growthRows() []row {
	return []row{
		growthRow("growth/memory", 10_000_000, func(round func(string) float64) float64 { return round(roomyMemory) }),
		growthRow("growth/sqlite", 1_000_000, inSQLite),
		growthRow("growth/redis", 1_000_000, inRedis),
		growthRow("growth/postgres", 1_000_000, inPostgres),
		growthRow("growth/mysql", 1_000_000, inOracleMySQL),
		{name: "growth/record-overhead", unit: "bytes", lowerWins: true, target: 1, idem: isolated("record overhead", recordOverhead), peer: bound(200)},
		{name: "growth/collection", unit: "ms", lowerWins: true, target: 1, idem: isolated("collection", collectionTime), peer: bound(20)},
	}
}

// growthRow compares a full store with an empty one. In both, the records of
// the round expire after a second, so the sweeper deletes as many as are added.
func growthRow(name string, records int, in place) row {
	l := standardLoad()
	l.duration = 2500 * time.Millisecond
	rate := func(store storeurl.Store) float64 {
		return l.rate(guardedWith(keptOpen{store}, idem.Options{Policy: idem.Policy{Retention: time.Second}}))
	}
	rounds := func(records int) func() float64 {
		return func() float64 {
			return in(func(url string) float64 {
				store := openStore(url)
				defer func() { check(store.Close()) }()
				fill(store, records)
				return median([]float64{rate(store), rate(store), rate(store)})
			})
		}
	}
	// Filling takes too long to repeat, so each side runs its three rounds together.
	return row{name: name, unit: "ops/s", target: 0.5,
		idem: sync.OnceValue(isolated(name+" full", rounds(records))), peer: sync.OnceValue(isolated(name+" empty", rounds(0)))}
}

type keptOpen struct{ storeurl.Store }

func (keptOpen) Close() error { return nil }

func fill(store storeurl.Store, records int) {
	if records > 0 {
		load{callers: 500, body: standardRequest, count: records}.rate(guardedHTTP(keptOpen{store}))
	}
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the first leaves what pools held
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func recordOverhead() float64 {
	const records = 1_000_000
	before, store := liveHeap(), openStore(roomyMemory)
	defer store.Close()
	fill(store, records)
	each := (liveHeap() - before) / records
	listed := must(store.List(context.Background(), idem.Query{Limit: 1})).Records[0]
	return each - uuidSize - float64(len(must(store.Get(context.Background(), listed.ID)).Result))
}

func collectionTime() float64 {
	store := openStore(roomyMemory)
	defer store.Close()
	fill(store, 1_000_000)
	runtime.GC()
	start := time.Now()
	runtime.GC()
	return float64(time.Since(start)) / float64(time.Millisecond)
}
