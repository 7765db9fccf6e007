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

// expect speeds the ticker up if this lease is shorter than any before it.
func (r *renewer) expect(lease time.Duration) {
	for shortest := r.shortest.Load(); int64(lease) < shortest; shortest = r.shortest.Load() {
		shortened := r.shortest.CompareAndSwap(shortest, int64(lease))
		if shortened {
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
		case <-r.engine.shutdown.Stopped():
			return
		case <-r.repace:
			ticker.Reset(r.pace())
		case <-ticker.C:
		}
		// Another goroutine calls the store, so that this one notices lapsed leases even while the store hangs.
		due := r.collect()
		if len(due) > 0 && !r.busy.Load() {
			r.busy.Store(true) // only this goroutine stores true, so there is no race with the check
			r.done.Go(func() {
				defer r.busy.Store(false)
				for batch := range slices.Chunk(due, renewalBatch) {
					r.renew(ctx, batch)
				}
			})
		}
	}
}

// collect returns the runs that have used a third of their lease, which are due for
// renewal. It cancels the runs that have used all of their lease.
func (r *renewer) collect() (due []*leasedRun) {
	for _, each := range r.engine.runs.snapshot() {
		run, _ := each.holder.(*leasedRun) // an engine with a renewer has no other kind
		switch age := r.engine.now() - time.Duration(run.renewedAt.Load()); {
		case run.leaseOver.Load():
		case age >= run.policy.Lease:
			run.loseLease()
		case age >= run.policy.Lease/3:
			due = append(due, run)
		}
	}
	return due
}

func (r *renewer) renew(ctx context.Context, runs []*leasedRun) {
	e := r.engine
	leases := make([]Lease, len(runs))
	shortest := Forever
	for i, run := range runs {
		leases[i] = run.lease()
		shortest = min(shortest, run.policy.Lease)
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
		if lost[run.receipt.Owner] {
			run.loseLease()
		} else {
			run.renewedAt.Store(int64(sent))
		}
	}
}
