package lock

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// shard holds some of a locker's queues. Its mutex guards those queues and their attempts.
type shard struct {
	mu     sync.Mutex
	queues map[ID]*queue
}

// queue is this process's queue for one lock. It is removed when it has no holder and no waiter.
//
// Only the first waiter is also in the back end's queue, where its time of arrival gives it its place. So the
// back end sees one waiter for each process, however many there are, and all of them are still served in order.
type queue struct {
	core  *core
	shard *shard
	id    ID

	waiters list.List  // of *attempt
	overdue []*attempt // waiters whose time is up; they are refused at the back end's next answer, unless it grants the lock to them
	holder  *attempt
	asking  *attempt // the waiter for which the back end was last asked
	refused bool     // the back end has refused that waiter, and is not being asked again right now

	// idle is set while the queue has no runner. It starts one when the holder's first renewal is due.
	idle   *time.Timer
	wakeup chan struct{} // ends the runner's sleep; made by the first runner that sleeps
	runner
}

// attempt is one call of Locker.Lock, from its arrival until it is refused or its grant ends.
type attempt struct {
	queue   *queue
	name    string
	owner   Owner
	policy  Policy
	arrived time.Time
	nested  bool // its caller holds another lock, so a shutdown lets it go on

	element  *list.Element // in the queue's waiters; nil once the attempt has its answer
	answered chan struct{} // closed when the attempt has its answer; made only if the caller has to wait
	refusal  error

	grant
}

func (a *attempt) isWaiting() bool { return a.element != nil }

// enqueue adds an attempt to its lock's queue. If the queue is new, the caller becomes its runner.
func (c *core) enqueue(id ID, a *attempt) (isRunner bool, _ error) {
	s := &c.shards[int(id[0])%len(c.shards)]
	s.mu.Lock()
	defer s.mu.Unlock()
	q, noWait := s.queues[id], a.policy.Wait < 0
	switch {
	case c.shutdown.Started() && !a.nested:
		return false, errShuttingDown()
	case q == nil:
		if s.queues == nil {
			s.queues = map[ID]*queue{}
		}
		q, isRunner = &queue{core: c, shard: s, id: id}, true
		s.queues[id] = q
		c.openQueues.Add(1)
	case noWait && q.isKnownBusy():
		return false, errBusy()
	}
	a.queue = q
	a.element = q.waiters.PushBack(a)
	if noWait {
		q.overdue = append(q.overdue, a)
	}
	return isRunner, nil
}

// isKnownBusy reports whether the lock is known to be taken. If it is not, only the back end
// can say whether a waiter is refused because the lock is busy or because the back end is down.
func (q *queue) isKnownBusy() bool {
	heldHere := q.holder != nil && q.holder.ended == nil && q.holder.left() > 0
	return heldHere || q.refused && q.asking.isWaiting()
}

// await returns once the attempt has its answer, which is a refusal if ctx ends first.
func (a *attempt) await(ctx context.Context) {
	a.queue.shard.mu.Lock()
	if a.isWaiting() {
		a.answered = make(chan struct{})
	}
	a.queue.shard.mu.Unlock()
	if a.answered == nil {
		return
	}
	var timeUp <-chan time.Time
	if a.policy.Wait > 0 {
		timer := time.NewTimer(a.policy.Wait - time.Since(a.arrived))
		defer timer.Stop()
		timeUp = timer.C
	}
	for {
		select {
		case <-a.answered:
			return
		case <-timeUp:
			a.timeOut()
		case <-ctx.Done():
			a.cancel(ctx.Err())
			return
		}
	}
}

// timeOut refuses an attempt that has waited as long as it may: at once, or at the back end's next answer.
func (a *attempt) timeOut() {
	q := a.queue
	q.shard.mu.Lock()
	defer q.shard.mu.Unlock()
	if q.isKnownBusy() {
		q.refuse(a, errBusy())
	} else {
		q.overdue = append(q.overdue, a)
	}
}

func (a *attempt) cancel(cause error) {
	a.queue.shard.mu.Lock()
	defer a.queue.shard.mu.Unlock()
	a.queue.refuse(a, cause)
}

// refuse answers a waiter with an error. It does nothing to an attempt that has its answer already.
func (q *queue) refuse(a *attempt, refusal error) {
	if !a.isWaiting() {
		return
	}
	a.refusal = refusal
	if a == q.asking {
		signal(q.wakeup) // the runner must take it out of the back end's queue
	}
	q.answer(a)
	q.core.leave()
}

// answer takes a waiter out of the queue and wakes its caller.
func (q *queue) answer(a *attempt) {
	q.waiters.Remove(a.element)
	a.element = nil
	if a.answered != nil {
		close(a.answered)
	}
}

func everyone(*attempt) bool { return true }

// refuseWaiters refuses the waiters for which chosen is true.
func (q *queue) refuseWaiters(refusal error, chosen func(*attempt) bool) {
	for element := q.waiters.Front(); element != nil; {
		a, _ := element.Value.(*attempt)
		element = element.Next() // before refuse removes this one
		if chosen(a) {
			q.refuse(a, refusal)
		}
	}
}

func (q *queue) refuseOverdue() {
	for _, a := range q.overdue {
		if a.isWaiting() {
			q.refuse(a, errBusy())
		}
	}
	q.overdue = nil
}

// eachQueue calls do for every queue, while holding the mutex that guards that queue.
func (c *core) eachQueue(do func(*queue)) {
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		for _, q := range s.queues {
			do(q)
		}
		s.mu.Unlock()
	}
}
