package lock

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// shard guards its lines and their tickets.
type shard struct {
	mu    sync.Mutex
	lines map[ID]*line
}

// line is this process's queue for one lock. Only the ticket at its front is in the back end's
// queue, where the time that it has waited gives it its place. So the back end sees one caller for each
// process, however many wait, and all are still served in order. A line ends when it is empty.
type line struct {
	core  *core
	shard *shard
	id    ID

	waiters list.List // of *ticket
	overdue []*ticket // waiters whose time is up, and who leave with the back end's next answer
	holder  *ticket
	asking  *ticket // the front, once it has asked
	refused bool    // the back end has turned it down, and is not being asked again right now

	// parked is set while nobody drives the line, and calls a driver for the holder's first renewal.
	parked *time.Timer
	poke   chan struct{} // made by the first driver that sleeps
	driver
}

// ticket is one caller's attempt, from its arrival to the end of its hold.
type ticket struct {
	line   *line
	name   string
	owner  Owner
	policy Policy
	since  time.Time
	nested bool // its caller holds another lock

	place    *list.Element // nil once it is answered or has left
	answered chan struct{} // made if it has to wait
	refusal  error

	hold
}

// join reports whether the line is new, and so the caller's to drive.
func (c *core) join(id ID, t *ticket) (first bool, _ error) {
	s := &c.shards[int(id[0])%len(c.shards)]
	s.mu.Lock()
	defer s.mu.Unlock()
	ln := s.lines[id]
	switch {
	case c.closing.Load() && !t.nested:
		return false, errShuttingDown()
	case ln == nil:
		if s.lines == nil {
			s.lines = map[ID]*line{}
		}
		ln, first = &line{core: c, shard: s, id: id}, true
		s.lines[id] = ln
		c.serving.Add(1)
	case t.policy.Wait < 0 && ln.isTaken():
		return false, errBusy()
	}
	if t.line, t.place = ln, ln.waiters.PushBack(t); t.policy.Wait < 0 {
		ln.overdue = append(ln.overdue, t)
	}
	return first, nil
}

// isTaken reports whether a caller can be told so without asking the back end, which may be down.
func (ln *line) isTaken() bool {
	return ln.holder != nil && ln.holder.live() || ln.refused && ln.asking.place != nil
}

// await returns once the ticket has its answer, which is a refusal if ctx ends first.
func (t *ticket) await(ctx context.Context) {
	t.line.shard.mu.Lock()
	if t.place != nil {
		t.answered = make(chan struct{})
	}
	t.line.shard.mu.Unlock()
	if t.answered == nil {
		return
	}
	var timeUp <-chan time.Time
	if t.policy.Wait > 0 {
		timer := time.NewTimer(t.policy.Wait - time.Since(t.since))
		defer timer.Stop()
		timeUp = timer.C
	}
	for {
		select {
		case <-t.answered:
			return
		case <-timeUp:
			t.expire()
		case <-ctx.Done():
			t.cancel(ctx.Err())
			return
		}
	}
}

func (t *ticket) expire() {
	ln := t.line
	ln.shard.mu.Lock()
	defer ln.shard.mu.Unlock()
	if ln.isTaken() {
		ln.refuse(t, errBusy())
	} else {
		ln.overdue = append(ln.overdue, t)
	}
}

func (t *ticket) cancel(cause error) {
	t.line.shard.mu.Lock()
	defer t.line.shard.mu.Unlock()
	t.line.refuse(t, cause)
}

// refuse does nothing to a ticket that has its answer.
func (ln *line) refuse(t *ticket, refusal error) {
	if t.place == nil {
		return
	}
	if t.refusal = refusal; t == ln.asking {
		signal(ln.poke)
	}
	ln.answer(t)
	ln.core.leave()
}

func (ln *line) answer(t *ticket) {
	ln.waiters.Remove(t.place)
	if t.place = nil; t.answered != nil {
		close(t.answered)
	}
}

func everyone(*ticket) bool { return true }

func (ln *line) dismiss(refusal error, chosen func(*ticket) bool) {
	for place := ln.waiters.Front(); place != nil; {
		t, _ := place.Value.(*ticket)
		if place = place.Next(); chosen(t) {
			ln.refuse(t, refusal)
		}
	}
}

func (ln *line) dismissOverdue() {
	for _, t := range ln.overdue {
		if t.place != nil {
			ln.refuse(t, errBusy())
		}
	}
	ln.overdue = nil
}

// eachLine calls visit under the lock that guards the line.
func (c *core) eachLine(visit func(*line)) {
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		for _, ln := range s.lines {
			visit(ln)
		}
		s.mu.Unlock()
	}
}
