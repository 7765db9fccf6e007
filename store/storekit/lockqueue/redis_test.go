//go:build unix

package lockqueue_test

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/redisstore"
	"github.com/idem/idem/store/storekit/lockqueue"
)

// The two back ends read their clocks at different moments. So that this cannot matter, a lease is either a
// whole number of hours, or so brief that the test waits it out. Times are compared to the nearest hour.
const brief = time.Millisecond

// TestRedisScriptFollowsTheSameRules gives the rules in Go and those in Lua the same random changes.
// It compares the outcome and the stored queue after each change, and the notifications at the end.
func TestRedisScriptFollowsTheSameRules(t *testing.T) {
	server, err := testserver.Redis("redis-server")
	testserver.Need(t, err)
	defer server.Stop()
	redis := testkit.Must(redisstore.Open(t.Context(), "redis://"+server.Address, redisstore.Options{Logger: slog.New(slog.DiscardHandler)}))
	defer redis.Close()
	client := testkit.Must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{server.Address}, DisableCache: true}))
	defer client.Close()
	memory := lockqueue.NewMemory()

	for seed := range byte(4) {
		id := lock.ID{15: 1 + seed}
		inGo, inLua := watch(t, memory, id), watch(t, redis, id)
		testkit.Eventually(t, "the subscription", func() bool {
			return server.Says("idem:lock", "EVAL", `return redis.call('PUBSUB', 'CHANNELS')[1] or ''`, "0")(t.Context()) == nil
		})
		for step, change := range randomChanges(seed, id, 600) {
			want, got := inGo.change(change), inLua.change(change)
			if change.Lease == brief || change.Stay == brief {
				time.Sleep(3 * brief)
			}
			want += describe(memory.Entries(id))
			got += describe(redisEntries(t, client, id))
			if got != want {
				t.Fatalf("seed %d, step %d, %+v:\n Go: %s\nLua: %s", seed, step, change, want, got)
			}
		}
		testkit.Eventually(t, "the notifications", func() bool { return len(inLua.notified()) >= len(inGo.notified()) })
		if want, got := inGo.notified(), inLua.notified(); len(want) == 0 || !slices.Equal(got, want) {
			t.Errorf("seed %d: Go notified %v, and Lua %v", seed, want, got)
		}
	}
}

// randomChanges uses few owners, so that most changes meet an owner that already holds the lock or waits for it.
func randomChanges(seed byte, id lock.ID, count int) []lock.Change {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	owner := func() lock.Owner { return lock.Owner{byte(1 + random.IntN(4))} }
	lengths := []time.Duration{0, brief, time.Hour, 3 * time.Hour, 5 * time.Hour, 7 * time.Hour}
	changes := make([]lock.Change, count)
	for i, hoursWaited := range random.Perm(count) { // no two owners arrive at the same time
		change := lock.Change{ID: id}
		switch random.IntN(6) {
		case 0:
			change.Renew, change.Lease = owner(), lengths[random.IntN(len(lengths))]
		case 1, 2:
			change.Release = owner()
		case 3:
			change.Release, change.Acquire = owner(), owner()
		default:
			change.Acquire = owner()
		}
		if change.Acquire != (lock.Owner{}) {
			change.Lease = lengths[1+random.IntN(len(lengths)-1)]
			change.Stay = lengths[random.IntN(len(lengths))]
			change.Since = time.Now().Add(-time.Duration(hoursWaited) * time.Hour)
		}
		changes[i] = change
	}
	return changes
}

// watched is one lock on one back end, with what has been seen of it.
type watched struct {
	t         *testing.T
	backend   lock.Backend
	lastToken int64
	mu        sync.Mutex
	woken     []byte
}

func watch(t *testing.T, backend lock.Backend, id lock.ID) *watched {
	w := &watched{t: t, backend: backend}
	t.Cleanup(backend.WatchLock(id, func(next lock.Owner) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.woken = append(w.woken, next[0])
	}))
	return w
}

func (w *watched) notified() []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.woken)
}

// change applies a change and describes its outcome. Tokens come from the clock, so only their order is compared.
func (w *watched) change(change lock.Change) string {
	outcome := testkit.Must(w.backend.ChangeLock(w.t.Context(), change))
	rose := outcome.Token > w.lastToken
	w.lastToken = max(w.lastToken, outcome.Token)
	return fmt.Sprintf("held %t, granted %t, token rose %t; ", outcome.Held, outcome.Token != 0, rose)
}

// describe lists the entries that have not expired, in the order of the queue.
func describe(entries []lockqueue.Entry) (text string) {
	slices.SortFunc(entries, func(a, b lockqueue.Entry) int { return a.Arrived.Compare(b.Arrived) })
	for _, e := range entries {
		role := "holds"
		if e.Arrived.UnixMicro() != 0 {
			role = fmt.Sprint("has waited ", time.Since(e.Arrived).Round(time.Hour))
		}
		if left := time.Until(e.Expires); left > 0 {
			text += fmt.Sprintf("[%d %s, expires in %v]", e.Owner[0], role, left.Round(time.Hour))
		}
	}
	return text
}

// redisEntries reads a lock as docs/format.md describes it.
func redisEntries(t *testing.T, client rueidis.Client, id lock.ID) (entries []lockqueue.Entry) {
	key := fmt.Sprintf("idem:lock:{%02x}%x", id[0]>>2, id[:])
	value, err := client.Do(t.Context(), client.B().Get().Key(key).Build()).AsBytes()
	if rueidis.IsRedisNil(err) {
		return nil
	}
	testkit.Check(err)
	if len(value) == len(lock.Owner{}) {
		expires := testkit.Must(client.Do(t.Context(), client.B().Pexpiretime().Key(key).Build()).AsInt64())
		return []lockqueue.Entry{{Owner: lock.Owner(value), Expires: time.UnixMilli(expires), Arrived: time.UnixMicro(0)}}
	}
	number := func(field []byte) int64 {
		return int64(binary.BigEndian.Uint64(append(make([]byte, 8-len(field), 8), field...)))
	}
	for e := range slices.Chunk(value[1:], 16+6+7) {
		entries = append(entries, lockqueue.Entry{Owner: lock.Owner(e), Expires: time.UnixMilli(number(e[16:22])), Arrived: time.UnixMicro(number(e[22:]))})
	}
	return entries
}
