package redisstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem/store/storekit"
)

const (
	// wholeKey exists while the index is known to be complete. Its time to live says when the next audit is due.
	wholeKey   = "idem:open:whole"
	auditEvery = 24 * time.Hour
	// The second audit comes soon after the first, to find the claims of older instances that ran during an upgrade.
	secondAudit = 10 * time.Minute

	// pruneEvery is far longer than the time between adding an entry and writing its claim.
	pruneEvery  = time.Minute
	forgetEvery = time.Second
)

// upkeep maintains the index in the background. It removes the entries of finished claims, and adds any that
// are missing. It reports no errors: whatever fails is done again in a later round.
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

// start starts the goroutines, once. It is called at each use of records, and not when the store opens,
// because a store that keeps only locks has no index.
func (u *upkeep) start() {
	u.started.Do(func() {
		u.running.Go(u.forgetFinished)
		u.running.Go(func() {
			u.audit(u.stopping)
			stop := storekit.Every(u.stopping, pruneEvery, func(ctx context.Context) bool {
				u.audit(ctx)
				u.prune(ctx)
				return false
			})
			<-u.stopping.Done()
			stop()
		})
	})
}

func (u *upkeep) close() {
	u.started.Do(func() {})
	u.stop()
	u.running.Wait()
}

// forget queues an entry for removal.
func (u *upkeep) forget(e entry) {
	u.start()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.finished = append(u.finished, e)
	if len(u.finished) == maxBatch {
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

// prune removes the stale entries that their owners have not removed. An entry must be stale in
// two rounds, because one that is stale only once may have been added just before its claim.
func (u *upkeep) prune(ctx context.Context) {
	x, earlier := &u.table.index, u.suspects
	u.suspects = map[entry]bool{}
	for at, first := uint64(0), true; first || at != 0; first = false {
		_, stale, next, err := x.sift(ctx, at)
		if err != nil {
			return
		}
		for _, e := range stale {
			u.suspects[e] = true
		}
		err = x.change(ctx, "SREM", slices.DeleteFunc(stale, func(e entry) bool { return !earlier[e] }))
		if err != nil {
			return
		}
		at = next
	}
}

// audit reads all keys, and adds an entry for each unfinished record. It runs when the index is new,
// and then about once a day, on whichever instance first finds it due.
func (u *upkeep) audit(ctx context.Context) {
	t, client := u.table, u.table.client
	left, err := client.Do(ctx, client.B().Pttl().Key(wholeKey).Build()).AsInt64()
	if err != nil || left > auditEvery.Milliseconds() {
		return
	}
	pause := secondAudit
	if left > 0 {
		pause = auditEvery
		client.Do(ctx, client.B().Pexpire().Key(wholeKey).Milliseconds((auditEvery + secondAudit).Milliseconds()).Build()) // so that other instances do not audit too
	}
	for at := (cursor{}); ; {
		keys, more, err := t.scan(ctx, &at, scanStep)
		if err != nil {
			return
		}
		if !more {
			break
		}
		holders, err := t.index.holders(ctx, keys)
		if err == nil {
			err = t.index.change(ctx, "SADD", slices.DeleteFunc(holders, func(e entry) bool { return e == "" }))
		}
		if err != nil {
			return
		}
	}
	client.Do(ctx, client.B().Set().Key(wholeKey).Value("").Px(auditEvery+pause).Build())
}
