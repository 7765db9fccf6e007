//go:build unix

package chaos_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

const (
	instances       = 3
	maxFaultsAtOnce = 3
)

// Some faults end within a lease, and some outlast it. The longest also outlasts the run timeout, and idem's retries of a store call.
var faultLengths = []time.Duration{30 * time.Millisecond, 100 * time.Millisecond, 300 * time.Millisecond, 500 * time.Millisecond, lease * 13 / 10, 3 * time.Second}

// fault is one thing that can go wrong. Its function causes the fault, waits for the given time, and repairs it.
type fault struct {
	victim  *sync.Mutex // keeps a process, link or store from having two faults at once
	inflict func(lasts time.Duration) error
}

// trial is one workload on one store, under faults.
type trial struct {
	*testing.T
	store    runningStore
	programs programs
	quota    quota
	began    time.Duration
	menu     map[string][]fault // by kind

	operations       atomic.Int64
	faults, outcomes tally
}

func newTrial(t *testing.T, store runningStore, programs programs, quota quota) *trial {
	tr := &trial{T: t, store: store, programs: programs, quota: quota, began: now(), menu: map[string][]fault{}}
	kind, inflict := store.outage()
	tr.offer(kind, new(sync.Mutex), inflict)
	return tr
}

// offer adds a fault to those that the trial chooses from.
func (t *trial) offer(kind string, victim *sync.Mutex, inflict func(time.Duration) error) {
	t.menu[kind] = append(t.menu[kind], fault{victim, inflict})
}

// link returns a proxy to the target, and adds the proxy's failures to the trial's faults.
func (t *trial) link(name, target string) *testserver.Proxy {
	proxy, victim := testkit.Must(testserver.NewProxy(target)), new(sync.Mutex)
	t.Cleanup(proxy.Close)
	for kind, mode := range map[string]testserver.Mode{"cut": testserver.Down, "stall": testserver.Stalled} {
		t.offer(name+" "+kind, victim, func(lasts time.Duration) error {
			proxy.Set(mode)
			time.Sleep(lasts)
			proxy.Set(testserver.Pass)
			return nil
		})
	}
	t.offer(name+" replies lost", victim, func(lasts time.Duration) error {
		var requests atomic.Int64
		proxy.LoseReplies(func([]byte) bool { return requests.Add(1)%7 == 1 }) // a new connection must get through its handshake in between
		defer proxy.LoseReplies(nil)
		time.Sleep(lasts)
		return await("a request on the "+name+" link", func() bool { return requests.Load() > 0 })
	})
	return proxy
}

// placeOf returns where one instance finds a store. That is a new link if the store is a server, and otherwise the file's path.
func (t *trial) placeOf(store runningStore) string {
	if store.process == nil {
		return store.place
	}
	return t.link("store", store.place).Address
}

// drive has each client call step again and again, until the quota is met and every fault has been repaired.
func (t *trial) drive(clients int, step func(client int, random *rand.Rand)) {
	var over atomic.Bool
	var running sync.WaitGroup
	for client := range clients {
		running.Go(func() {
			for random := newRandom(t.Name(), strconv.Itoa(client)); !over.Load(); {
				step(client, random)
			}
		})
	}
	err := t.inflictFaults()
	over.Store(true)
	if running.Wait(); err != nil {
		t.Errorf("no progress: %v; outcomes: %v", err, &t.outcomes)
	}
}

// inflictFaults goes through the kinds of fault in shuffled rounds, so that each kind comes up. It waits for a
// number of operations between two faults, and not for a time, so that a slow machine does as much work between them.
func (t *trial) inflictFaults() error {
	random, slots := newRandom(t.Name()), make(chan struct{}, maxFaultsAtOnce)
	faults := max(t.quota.faults, len(t.menu))
	share := int64(t.quota.operations/(faults+1) + 1)
	var deck []string
	var active sync.WaitGroup
	defer active.Wait()
	for range faults {
		if len(deck) == 0 {
			deck = slices.Sorted(maps.Keys(t.menu))
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		kind := deck[0]
		f, lasts := pick(random, t.menu[kind]...), pick(random, faultLengths...)
		deck = deck[1:]
		slots <- struct{}{}
		f.victim.Lock()
		if err := t.awaitOperations(share); err != nil {
			return err
		}
		active.Go(func() {
			defer func() { <-slots }()
			defer f.victim.Unlock()
			t.faults.add(kind, 1)
			if err := f.inflict(lasts); err != nil {
				t.Errorf("%s: %v", kind, err)
			}
		})
	}
	active.Wait()
	return t.awaitOperations(share)
}

func (t *trial) awaitOperations(more int64) error {
	want := t.operations.Load() + more
	return await("operations to succeed", func() bool { return t.operations.Load() >= want })
}

// expect fails the trial if one of these outcomes never occurred, because its checks would then prove too little.
func (t *trial) expect(outcomes ...string) {
	t.Helper()
	for _, outcome := range outcomes {
		if t.outcomes.of(outcome) == 0 {
			t.Errorf("the history has no %q", outcome)
		}
	}
}

func (t *trial) report() {
	fmt.Printf("%s: %d operations in %v\n  outcomes: %v\n  faults: %v\n", t.Name(), t.operations.Load(), (now() - t.began).Round(time.Second), &t.outcomes, &t.faults)
}
