package redisstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem/internal/rules"
)

const (
	// wholeKey is there while the index is known to lack nothing. Its expiry says when it is next compared with the keys.
	wholeKey   = "idem:open:whole"
	auditEvery = 24 * time.Hour
	// The second audit comes soon, for the claims of instances that were stopped in an upgrade.
	secondAudit = 10 * time.Minute

	// pruneEvery outlasts by far the time between an entry and its claim.
	pruneEvery  = time.Minute
	forgetEvery = time.Second
)

// upkeep removes the entries of finished claims, and adds any that are missing. All its errors are left for its next round.
type upkeep struct {
	table    *table
	stopping context.Context
	stop     context.CancelFunc
	started  sync.Once
	running  sync.WaitGroup

	mu       sync.Mutex
	finished []entry
	due      chan struct{}

	suspects map[entry]bool // stale in the round before
}

func newUpkeep(t *table) *upkeep {
	u := &upkeep{table: t, due: make(chan struct{}, 1)}
	u.stopping, u.stop = context.WithCancel(context.Background())
	return u
}

// start waits for the first use of records, since a store that only keeps locks has no index.
func (u *upkeep) start() {
	u.started.Do(func() {
		u.running.Go(u.forgetFinished)
		u.running.Go(func() {
			u.audit(u.stopping)
			rules.Every(u.stopping, pruneEvery, func(ctx context.Context) bool {
				u.audit(ctx)
				u.prune(ctx)
				return false
			})
		})
	})
}

func (u *upkeep) close() {
	u.started.Do(func() {})
	u.stop()
	u.running.Wait()
}

func (u *upkeep) forget(e entry) {
	u.start()
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.finished = append(u.finished, e); len(u.finished) == maxBatch {
		select {
		case u.due <- struct{}{}:
		default:
		}
	}
}

func (u *upkeep) forgetFinished() {
	ticker := time.NewTicker(forgetEvery)
	defer ticker.Stop()
	var taken []entry
	for last := false; !last; {
		select {
		case <-u.due:
		case <-ticker.C:
		case <-u.stopping.Done():
			last = true
		}
		u.mu.Lock()
		taken, u.finished = u.finished, taken[:0]
		u.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), forgetEvery)
		_ = u.table.index.change(ctx, "SREM", taken)
		cancel()
	}
}

// prune is for the entries that no owner has removed. One that is stale only once may be just ahead of its claim.
func (u *upkeep) prune(ctx context.Context) {
	x, earlier := &u.table.index, u.suspects
	u.suspects = map[entry]bool{}
	for at, first := uint64(0), true; first || at != 0; first = false {
		_, stale, next, err := x.sift(ctx, at)
		for _, e := range stale {
			u.suspects[e] = true
		}
		if at = next; err != nil || x.change(ctx, "SREM", slices.DeleteFunc(stale, func(e entry) bool { return !earlier[e] })) != nil {
			return
		}
	}
}

// audit goes through all keys, at first and then once a day among all instances.
func (u *upkeep) audit(ctx context.Context) {
	t, client := u.table, u.table.client
	left, err := client.Do(ctx, client.B().Pttl().Key(wholeKey).Build()).AsInt64()
	if err != nil || left > auditEvery.Milliseconds() {
		return
	}
	pause := secondAudit
	if left > 0 {
		pause = auditEvery
		client.Do(ctx, client.B().Pexpire().Key(wholeKey).Milliseconds((auditEvery + secondAudit).Milliseconds()).Build()) // keeps the others off
	}
	for at := (cursor{}); ; {
		keys, more, err := t.scan(ctx, &at, scanStep)
		if err != nil {
			return
		} else if !more {
			break
		}
		holders, err := t.index.holders(ctx, keys)
		if err != nil || t.index.change(ctx, "SADD", slices.DeleteFunc(holders, func(e entry) bool { return e == "" })) != nil {
			return
		}
	}
	client.Do(ctx, client.B().Set().Key(wholeKey).Value("").Px(auditEvery+pause).Build())
}
