package lock

import (
	"context"
	"time"

	"github.com/idem/idem/internal/deadline"
)

const minPoll, maxPoll = time.Millisecond, 50 * time.Millisecond

// rest returns when the next step is due: once the hold has ended, or when it is worth asking again.
func (ln *line) rest() {
	ln.shard.mu.Lock()
	holder, front := ln.holder, ln.asking
	holding, waiting := holder != nil && holder.ended == nil, ln.refused && front.place != nil
	if ln.poke == nil && (holding || waiting) {
		ln.poke = make(chan struct{}, 1)
	}
	ln.shard.mu.Unlock()
	switch {
	case holder != nil:
		if holding {
			ln.keep(holder)
		}
		if ln.core.leave(); !holder.unlocked {
			ln.present = nil // it is left to lapse
		}
	case !waiting:
	case ln.unwatch == nil: // a message may have come before this, so the next question is at once
		ln.unwatch = ln.core.backend.WatchLock(ln.id, ln.wake)
	default:
		// A lock that changes hands quickly is asked for often, however long its queue is.
		ln.sleep(min(max(time.Since(ln.firstRefused)/4, minPoll), maxPoll))
	}
}

func (ln *line) wake(next Owner) {
	ln.shard.mu.Lock()
	defer ln.shard.mu.Unlock()
	if ln.asking != nil && ln.asking.owner == next {
		signal(ln.poke)
	}
}

// sleep ends early when the line is poked.
func (ln *line) sleep(d time.Duration) {
	if ln.timer == nil {
		ln.timer = time.NewTimer(d)
	} else {
		ln.timer.Reset(d)
	}
	select {
	case <-ln.timer.C:
	case <-ln.poke:
		ln.timer.Stop()
	}
}

// keep is the watchdog. It returns when the hold has ended.
func (ln *line) keep(t *ticket) {
	for untilRetry := time.Duration(0); t.isLive(); {
		switch untilDue := max(t.policy.Lease/3-t.age(), untilRetry); {
		case t.policy.Fixed:
			ln.sleep(t.left())
		case untilDue > 0:
			ln.sleep(min(untilDue, t.left()))
			untilRetry = 0
		default:
			if err := t.renew(); err != nil {
				_ = ln.core.failed(err) // logged, and tried again
				untilRetry = min(t.policy.Lease/20, time.Second)
			}
		}
	}
}

func (t *ticket) renew() error {
	// The holder's context must end on time, however long the back end takes.
	defer time.AfterFunc(t.left(), func() { t.isLive() }).Stop()
	// A hung call must leave time for another.
	ctx, cancel := context.WithTimeout(context.Background(), min(deadline.CallTime, t.policy.Lease/3))
	defer cancel()
	return t.confirm(ctx, t.policy.storedLease())
}
