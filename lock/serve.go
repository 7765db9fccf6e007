package lock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/deadline"
)

// stay is how long a dead waiter can hold up the queue. A live one that outstays it gets its place back.
const stay = time.Second

var errSlow = errors.New("its answer took most of the lease")

// driver is the state of the one goroutine that changes a line's lock at a time. Lock and Unlock take
// a step themselves where they can, so a lock that is free and held briefly costs no goroutine.
type driver struct {
	// present may be in the back end, as the holder or in the queue.
	present      *ticket
	firstRefused time.Time // of the present waiter
	timer        *time.Timer
	unwatch      func()
}

func (ln *line) serve() {
	for ln.rest(); ln.step(); {
		ln.rest()
	}
}

func (ln *line) stepHere() {
	if ln.step() {
		go ln.serve()
	}
}

// step releases and acquires in one change, so that a hand-off within the process is one round trip and loses
// no place. It reports whether the line still needs its driver, and is neither closed nor parked.
func (ln *line) step() (more bool) {
	front, leaving := ln.next()
	if front == nil && leaving == nil {
		return !ln.close()
	}
	wasPresent := front != nil && front == ln.present
	outcome, sent, doubtful, err := ln.ask(front, leaving)
	if ln.present = nil; leaving != nil {
		if err != nil {
			ln.withdraw(leaving)
		}
		leaving.released(err != nil || doubtful || outcome.Held)
	}
	switch {
	case err != nil:
		if front != nil && (doubtful || wasPresent) {
			ln.withdraw(front)
		}
		ln.fail(ln.core.failed(err), func(t *ticket) bool { return t == front || !errors.Is(err, errSlow) }) // others may have longer leases
	case outcome.Token != 0:
		return !ln.grant(front, outcome.Token, sent)
	case front != nil:
		if ln.turnDown(front); !wasPresent {
			ln.firstRefused = time.Now()
		}
	}
	return !ln.close()
}

func (ln *line) next() (front, leaving *ticket) {
	ln.shard.mu.Lock()
	defer ln.shard.mu.Unlock()
	if first := ln.waiters.Front(); first != nil {
		front, _ = first.Value.(*ticket)
	}
	if ln.holder, ln.asking, ln.refused = nil, front, false; ln.present != front {
		leaving = ln.present
	}
	return front, leaving
}

// close ends the line if there is nothing to do.
func (ln *line) close() (closed bool) {
	ln.shard.mu.Lock()
	if closed = ln.present == nil && ln.waiters.Len() == 0; closed {
		delete(ln.shard.lines, ln.id)
	}
	ln.shard.mu.Unlock()
	if closed {
		if ln.unwatch != nil {
			ln.unwatch()
		}
		ln.core.countDown(&ln.core.serving)
	}
	return closed
}

func (ln *line) ask(front, leaving *ticket) (outcome Outcome, sent time.Time, doubtful bool, err error) {
	change := Change{ID: ln.id}
	if leaving != nil {
		change.Release = leaving.owner
	}
	if front != nil {
		if change.Acquire, change.Lease, change.Since = front.owner, front.policy.storedLease(), front.since; front.policy.Wait > 0 {
			change.Stay = stay
		}
	}
	doubtful, err = ln.core.calls.Retry(deadline.FewTries, changedNothing, func(ctx context.Context) (err error) {
		if front != nil {
			sent = time.Now()
		}
		if outcome, err = ln.core.backend.ChangeLock(ctx, change); err == nil && outcome.Token != 0 && time.Since(sent) > front.policy.Lease/2 {
			return errSlow
		}
		return err
	})
	return outcome, sent, doubtful, err
}

func changedNothing(err error) bool {
	_, refused := errors.AsType[*idem.Error](err)
	return refused
}

// withdraw keeps trying to take an owner out of the back end, until it has lapsed anyway.
func (ln *line) withdraw(t *ticket) {
	c, change, lapsed := ln.core, Change{ID: ln.id, Release: t.owner}, time.Now().Add(max(t.policy.storedLease(), stay))
	c.inFlight.Add(1)
	go func() {
		defer c.leave()
		deadline.Persist(c.stopped, func() bool {
			_, err := c.backend.ChangeLock(c.calls.Context(), change)
			return err == nil || time.Now().After(lapsed)
		})
	}()
}

func (ln *line) fail(refusal error, chosen func(*ticket) bool) {
	ln.shard.mu.Lock()
	defer ln.shard.mu.Unlock()
	ln.dismiss(refusal, chosen)
	ln.overdue = slices.DeleteFunc(ln.overdue, chosen)
}

func (ln *line) turnDown(front *ticket) {
	ln.shard.mu.Lock()
	defer ln.shard.mu.Unlock()
	if ln.refused = true; front.policy.Wait > 0 {
		ln.present = front
	}
	ln.dismissOverdue()
}

// grant parks the line, unless the caller has left.
func (ln *line) grant(t *ticket, token int64, sent time.Time) (parked bool) {
	ln.shard.mu.Lock()
	defer ln.shard.mu.Unlock()
	if ln.present = t; t.place == nil {
		return false
	}
	t.token, ln.holder = token, t
	t.renewedAt(sent)
	ln.answer(t)
	ln.dismissOverdue()
	ln.parked = time.AfterFunc(t.policy.Lease/3, ln.resume)
	return true
}

func (ln *line) resume() {
	ln.shard.mu.Lock()
	drives := ln.unpark()
	ln.shard.mu.Unlock()
	if drives {
		ln.serve()
	}
}

// unpark reports whether the caller has become the driver.
func (ln *line) unpark() bool {
	if ln.parked == nil {
		return false
	}
	ln.parked.Stop()
	ln.parked = nil
	return true
}
