package idem

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem/internal/deadline"
)

const (
	ticksPerLease = 6
	renewalBatch  = 500
)

// renewer renews all leases from one ticker, so that short work costs no timer.
type renewer struct {
	engine   *Engine
	shortest atomic.Int64 // the shortest lease seen sets the pace
	repace   chan struct{}
	busy     atomic.Bool
	done     sync.WaitGroup
}

func (r *renewer) start(e *Engine) {
	r.engine = e
	r.shortest.Store(int64(e.policy.Lease))
	r.repace = make(chan struct{}, 1)
	r.done.Go(r.loop)
}

func (r *renewer) expect(lease time.Duration) {
	for shortest := r.shortest.Load(); int64(lease) < shortest; shortest = r.shortest.Load() {
		if r.shortest.CompareAndSwap(shortest, int64(lease)) {
			signal(r.repace)
		}
	}
}

func (r *renewer) pace() time.Duration { return time.Duration(r.shortest.Load()) / ticksPerLease }

func (r *renewer) loop() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ticker := time.NewTicker(r.pace())
	defer ticker.Stop()
	for {
		select {
		case <-r.engine.stopped:
			return
		case <-r.repace:
			ticker.Reset(r.pace())
		case <-ticker.C:
		}
		// The store is called on the side: leases must be seen to lapse while it hangs.
		if due := r.collect(); len(due) > 0 && r.busy.CompareAndSwap(false, true) {
			r.done.Go(func() {
				defer r.busy.Store(false)
				for batch := range slices.Chunk(due, renewalBatch) {
					r.renew(ctx, batch)
				}
			})
		}
	}
}

// collect returns the runs that have used a third of their lease, and cancels
// those that have used all of it.
func (r *renewer) collect() (due []*Run) {
	now := r.engine.now()
	r.engine.lanes.each(func(run *Run) {
		switch age := now - run.renewedAt; {
		case run.leaseOver:
		case age >= run.lease.For:
			run.loseLease()
		case age >= run.lease.For/3:
			due = append(due, run)
		}
	})
	return due
}

func (r *renewer) renew(ctx context.Context, runs []*Run) {
	e := r.engine
	leases := make([]Lease, len(runs))
	shortest := Forever
	for i, run := range runs {
		leases[i] = run.lease
		shortest = min(shortest, run.lease.For)
	}
	// A hung call must leave time for another before the lease ends.
	ctx, cancel := context.WithTimeout(ctx, min(deadline.CallTime, shortest/3))
	defer cancel()
	sent := e.now()
	start := e.startCall()
	lostLeases, err := e.store.Renew(ctx, leases)
	e.endCall("renew", start, err)
	if err != nil {
		_ = e.storeFailed(err) // logged; the next tick tries again
		return
	}
	lost := make(map[Owner]bool, len(lostLeases))
	for _, lease := range lostLeases {
		lost[lease.Owner] = true
	}
	for _, run := range runs {
		run.lane.mu.Lock()
		if lost[run.lease.Owner] {
			run.loseLease()
		} else {
			run.renewedAt = sent
		}
		run.lane.mu.Unlock()
	}
}

func (r *Run) loseLease() {
	r.leaseOver = true
	r.ctx.cancel(ErrLeaseLost)
}
