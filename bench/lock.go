//go:build unix

package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/internal/testkit/testserver"
	"github.com/idem/idem/lock"
)

// mutexes is one instance's way to the locks.
type mutexes struct {
	lock  func(ctx context.Context, name string) (unlock func())
	close func()
}

func idemLocks(url string) mutexes {
	backend := must(must(storeurl.Parse(url)).OpenLocks(context.Background(), slog.New(slog.DiscardHandler)))
	locker := must(lock.New(backend, lock.Options{Policy: lock.Policy{Wait: time.Minute}}))
	return mutexes{
		lock: func(ctx context.Context, name string) func() {
			held := must(locker.Lock(ctx, name))
			return func() { check(held.Unlock()) }
		},
		close: func() {
			check(locker.Shutdown(context.Background()))
			check(backend.Close())
		},
	}
}

// contention is callers who lock, unlock at once, and do so again.
type contention struct {
	callers, instances int
	plainClient        bool // the peers on go-redis do not pipeline
	repeats            bool // a caller that gets a hot lock twice in a row counts twice
	hot                bool // all use one name, and not a new one each time
}

type turns struct {
	rate float64 // of grants; on a hot lock, unless repeats count, of those to another caller than the last
	p99  float64 // wait, in ms
}

func (c contention) run(url string, open func(string) mutexes) turns {
	instances := make([]mutexes, c.instances)
	for i := range instances {
		instances[i] = open(url)
		defer instances[i].close()
	}
	var inside, last, counted atomic.Int64
	var callers sync.WaitGroup
	waits, start := make([][]time.Duration, c.callers), time.Now()
	for caller := range c.callers {
		callers.Go(func() {
			ctx, cancel := context.WithCancel(context.Background()) // as a request has
			defer cancel()
			for name, asked := "hot", start; asked.Sub(start) < time.Second; asked = time.Now() {
				if !c.hot {
					name = "stock:" + strconv.FormatUint(rand.Uint64(), 16)
				}
				unlock := instances[caller%c.instances].lock(ctx, name)
				if c.hot && inside.Add(1) != 1 {
					panic("two holders")
				}
				if !c.hot || c.repeats || last.Swap(int64(caller)) != int64(caller) {
					counted.Add(1)
				}
				waits[caller] = append(waits[caller], time.Since(asked))
				inside.Store(0)
				unlock()
			}
		})
	}
	callers.Wait()
	elapsed, all := time.Since(start), slices.Concat(waits...)
	slices.Sort(all)
	return turns{float64(counted.Load()) / elapsed.Seconds(), all[len(all)*99/100].Seconds() * 1000}
}

func (c contention) on(in place, open func(string) mutexes) (result turns) {
	in(func(url string) float64 {
		result = c.run(url, open)
		return 0
	})
	return result
}

// bestPeer is the one with the highest rate in this round. rueidislock sometimes never finishes one.
func (c contention) bestPeer() (best turns) {
	for _, peer := range lockPeers(c) {
		finished := make(chan turns, 1)
		inRedis(func(url string) float64 {
			go func() { finished <- c.run(url, peer) }()
			select {
			case result := <-finished:
				if result.rate > best.rate {
					best = result
				}
			case <-time.After(5 * time.Second):
				log.Print("a peer has stalled, and is left out of this round")
			}
			return 0
		})
	}
	return best
}

func lockRows() []row {
	distinct := contention{callers: standardCallers, instances: 1}
	hot, plain := distinct, distinct
	hot.hot, plain.plainClient = true, true
	spread, repeats := hot, hot
	spread.instances, repeats.repeats = 4, true
	onRedis := func(name string, target float64, c contention) row {
		return row{name: name, unit: "ops/s", target: target,
			idem: func() float64 { return c.on(inRedis, idemLocks).rate }, peer: func() float64 { return c.bestPeer().rate }}
	}
	rows := []row{
		onRedis("lock/distinct", 2, distinct),
		onRedis("lock/plain-client", 0, plain),
		onRedis("lock/hot", 2.5, hot),
		{name: "lock/hot-p99-wait", unit: "ms", lowerWins: true,
			idem: func() float64 { return hot.on(inRedis, idemLocks).p99 }, peer: func() float64 { return hot.bestPeer().p99 }},
		onRedis("lock/4-instances", 0, spread),
		onRedis("lock/all-grants", 0, repeats),
		onRedis("one-caller/lock/distinct", 0.9, contention{callers: 1, instances: 1}),
	}
	for _, store := range []struct {
		name string
		in   place
	}{
		{"memory", func(round func(string) float64) float64 { return round("memory:") }},
		{"sqlite", inSQLite}, {"postgres", inPostgres}, {"mysql", inOracleMySQL}, {"zookeeper", inZooKeeper},
	} {
		for i, c := range []contention{distinct, hot, spread} {
			kind := []string{"distinct", "hot", "4-instances"}[i]
			if c.instances > 1 && store.name == "memory" {
				continue
			}
			rows = append(rows, row{name: fmt.Sprint("lock-on/", store.name, "/", kind), unit: "ops/s",
				idem: func() float64 { return c.on(store.in, idemLocks).rate }, peer: sync.OnceValue(func() float64 { return c.onSpareRedis().rate })})
		}
	}
	return rows
}

// onSpareRedis leaves the running server up.
func (c contention) onSpareRedis() turns {
	spare := must(testserver.Redis("redis-server"))
	defer spare.Stop()
	return c.run("redis://"+spare.Address, idemLocks)
}

func inZooKeeper(round func(url string) float64) float64 {
	return round("zk://" + server("zookeeper", testserver.ZooKeeper).Address)
}
