// Package locktest is the one suite that every [lock.Backend] must pass.
package locktest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/lock"
)

// Run checks a back end through two handles on it, as two instances of a service would have.
// It uses random names, waits on the back end's own clock, and takes a few seconds.
func Run(t *testing.T, a, b lock.Backend) {
	t.Helper()
	for _, test := range []struct {
		name string
		run  func(*suite)
	}{
		{"a lock has one holder, who alone can renew and release it", oneHolder},
		{"every change can be sent twice", changesRepeat},
		{"a lease lapses, and is not renewed after that", lapse},
		{"a renewal or a repeat extends the lease, and never shortens it", renewal},
		{"the longest wait is served first", order},
		{"a release and an acquire are one step", handOff},
		{"a waiter that leaves or dies gives up its place", waitersLeave},
		{"a waiter that asks again keeps its place", waitersStay},
		{"a release wakes the next waiter", wakes},
		{"similar ids are different locks", distinct},
		{"lockers on both handles take turns", lockers},
		{"a lock stays taken until its hold ends, and no longer", hold},
		{"a lock that is not unlocked stays taken through its grace", grace},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(&suite{T: t, a: a, b: b, id: lock.ID(newOwner())}) })
	}
}

// A long lease outlasts every test. A brief one is for the tests that wait for a lease to run out.
const (
	long  = time.Hour
	brief = 20 * time.Millisecond
)

type suite struct {
	*testing.T
	a, b      lock.Backend
	id        lock.ID
	lastToken int64
}

func newOwner() (owner lock.Owner) {
	_, _ = rand.Read(owner[:]) // never fails
	return owner
}

// change sends a change through each of the two handles in turn, and checks that tokens rise.
func (s *suite) change(change lock.Change) lock.Outcome {
	s.Helper()
	s.a, s.b, change.ID = s.b, s.a, s.id
	outcome, err := s.a.ChangeLock(s.Context(), change)
	if err != nil {
		s.Fatal(err)
	} else if outcome.Token != 0 && outcome.Token <= s.lastToken {
		s.Fatalf("token %d follows %d", outcome.Token, s.lastToken)
	}
	s.lastToken = max(s.lastToken, outcome.Token)
	return outcome
}

func (s *suite) try(owner lock.Owner, lease time.Duration) bool {
	s.Helper()
	return s.change(lock.Change{Acquire: owner, Lease: lease, Since: time.Now()}).Token != 0
}

func (s *suite) queue(owner lock.Owner, waited, stay time.Duration) bool {
	s.Helper()
	return s.change(lock.Change{Acquire: owner, Lease: long, Since: time.Now().Add(-waited), Stay: stay}).Token != 0
}

func (s *suite) renew(owner lock.Owner, lease time.Duration) bool {
	s.Helper()
	return s.change(lock.Change{Renew: owner, Lease: lease}).Held
}

func (s *suite) release(owner lock.Owner) bool {
	s.Helper()
	return s.change(lock.Change{Release: owner}).Held
}

func (s *suite) want(ok bool, what string) {
	s.Helper()
	if !ok {
		s.Fatal("want that " + what)
	}
}

// eventually waits until condition is true. Its time limit is only there to end a test that has failed.
func (s *suite) eventually(what string, condition func() bool) {
	s.Helper()
	for end := time.Now().Add(time.Minute); !condition(); time.Sleep(brief / 4) {
		s.want(time.Now().Before(end), what)
	}
}

// outlast returns once a lease of this length, begun now, has lapsed by the back end's clock. It waits
// a little longer, because a back end that counts in milliseconds may keep a lock through the last of them.
func (s *suite) outlast(lease time.Duration) {
	s.Helper()
	other := &suite{T: s.T, a: s.a, b: s.b, id: lock.ID(newOwner())}
	other.want(other.try(newOwner(), lease+2*time.Millisecond), "a free lock is granted")
	other.eventually("a lease lapses", func() bool { return other.try(newOwner(), brief) })
}

func oneHolder(s *suite) {
	holder, other := newOwner(), newOwner()
	s.want(s.try(holder, long) && !s.try(other, long), "only the first gets the lock")
	s.want(!s.renew(other, long) && !s.release(other) && !s.try(other, long), "a stranger changes nothing")
	s.want(!s.queue(other, time.Minute, long) && !s.renew(other, long) && !s.release(other), "a waiter is no holder")
	s.want(s.renew(holder, long) && s.release(holder), "the holder has kept it")
	s.want(!s.renew(holder, long) && s.try(other, long), "a released lock is free")
	s.want(!s.release(holder) && s.release(other), "a late release leaves the next holder alone")
}

func changesRepeat(s *suite) {
	holder, waiter := newOwner(), newOwner()
	for range 2 {
		s.want(s.try(holder, long) && s.renew(holder, long), "the holder finds the lock its own")
		s.want(!s.queue(waiter, 0, long), "the waiter waits")
	}
	s.want(s.release(holder) && !s.release(holder), "only the first release finds the lock held")
	s.release(waiter)
	s.want(s.try(newOwner(), brief), "one release takes a waiter out, however often it has asked")
}

func lapse(s *suite) {
	holder, next := newOwner(), newOwner()
	s.want(s.try(holder, brief), "a free lock is granted")
	s.outlast(brief)
	s.want(!s.renew(holder, long) && !s.release(holder), "a lapsed lock is lost, though nobody has taken it")
	s.want(s.try(next, brief), "a lapsed lock is free")
	waiter := newOwner()
	s.eventually("a waiter gets a lock that lapses", func() bool { return s.queue(waiter, 0, long) })
	s.release(waiter)
}

func renewal(s *suite) {
	for _, extend := range []func(lock.Owner, time.Duration) bool{s.renew, s.try} {
		holder, lease := newOwner(), 5*brief
		s.want(s.try(holder, lease), "a free lock is granted")
		for !extend(holder, long) {
			holder, lease = newOwner(), 2*lease // this machine is slow
			s.want(s.try(holder, lease), "a lapsed lock is free")
		}
		s.want(extend(holder, brief) && s.renew(holder, 0), "the holder holds")
		s.outlast(lease)
		s.want(!s.try(newOwner(), long) && s.release(holder), "the lock has outlived its first lease")
	}
}

func order(s *suite) {
	holder := newOwner()
	s.want(s.try(holder, long), "a free lock is granted")
	waiters := []lock.Owner{newOwner(), newOwner(), newOwner(), newOwner()}
	waited := func(i int) time.Duration { return time.Duration(len(waiters)-i) * time.Minute }
	for _, i := range []int{2, 0, 3, 1} {
		s.want(!s.queue(waiters[i], waited(i), long), "a held lock is refused")
	}
	for turn, next := range waiters {
		s.want(s.release(holder) && !s.try(newOwner(), long), "a newcomer does not overtake")
		for i := len(waiters) - 1; i >= turn; i-- {
			s.want(s.queue(waiters[i], waited(i), long) == (i == turn), fmt.Sprint("turn ", turn, " goes to that waiter alone"))
		}
		holder = next
	}
	s.want(s.release(holder) && s.try(newOwner(), brief), "those who only tried are not in the queue")
}

func handOff(s *suite) {
	holder, older, remote, younger := newOwner(), newOwner(), newOwner(), newOwner()
	s.want(s.try(holder, long) && !s.queue(remote, 2*time.Minute, long), "a held lock is refused")
	pass := func(from, to lock.Owner, waited time.Duration) lock.Outcome {
		return s.change(lock.Change{Release: from, Acquire: to, Lease: long, Since: time.Now().Add(-waited), Stay: long})
	}
	outcome := pass(holder, older, 3*time.Minute)
	s.want(outcome.Held && outcome.Token != 0, "it goes to a successor who has waited longer than the queue")
	outcome = pass(older, younger, time.Minute)
	s.want(outcome.Held && outcome.Token == 0 && s.queue(remote, 2*time.Minute, long), "it does not go to one who has not")
	s.want(s.release(remote) && !s.try(newOwner(), long) && s.queue(younger, time.Minute, long), "that one has joined the queue")
	s.release(younger)
}

func waitersLeave(s *suite) {
	holder, leaver, last := newOwner(), newOwner(), newOwner()
	s.want(s.try(holder, long) && !s.queue(leaver, 3*time.Minute, long) && !s.queue(newOwner(), 2*time.Minute, brief), "a held lock is refused")
	s.want(!s.release(leaver) && s.release(holder), "a waiter's leaving does not free the lock")
	s.eventually("the last waiter gets the lock", func() bool { return s.queue(last, time.Minute, long) })
	s.release(last)
}

func waitersStay(s *suite) {
	holder, waiter := newOwner(), newOwner()
	s.want(s.try(holder, long) && !s.queue(waiter, time.Minute, brief) && !s.queue(waiter, time.Minute, long), "a held lock is refused")
	s.outlast(brief)
	s.want(s.release(holder) && !s.try(newOwner(), long) && s.queue(waiter, time.Minute, long), "the waiter is still there")
	s.release(waiter)
}

// wakes repeats a release until a notification arrives, since notifications may be lost. It uses one
// handle, because a store without notifications only has to wake the waiters of its own process.
func wakes(s *suite) {
	var woken atomic.Pointer[lock.Owner]
	s.b = s.a
	defer s.a.WatchLock(s.id, func(next lock.Owner) { woken.Store(&next) })()
	waiter := newOwner()
	s.eventually("the waiter is woken", func() bool {
		holder := newOwner()
		s.want(s.try(holder, long) && !s.queue(waiter, 0, long) && s.release(holder) && !s.release(waiter), "the lock changes hands")
		return woken.Load() != nil
	})
	s.want(*woken.Load() == waiter, "the message names the waiter")
}

func distinct(s *suite) {
	owner := newOwner()
	var all sync.WaitGroup
	for bit := range 8 * len(s.id) {
		id, on := s.id, []lock.Backend{s.a, s.b}[bit%2]
		id[bit/8] ^= 1 << (bit % 8)
		all.Go(func() {
			for _, change := range []lock.Change{{Acquire: newOwner(), Lease: time.Minute}, {Acquire: owner, Lease: time.Minute}} {
				change.ID = id
				outcome, err := on.ChangeLock(s.Context(), change)
				if err != nil || (outcome.Token == 0) != (change.Acquire == owner) {
					s.Errorf("lock %d: %+v, %v", bit, outcome, err)
				}
			}
		})
	}
	all.Wait()
}

// locker returns a locker in the test's own namespace.
func (s *suite) locker(backend lock.Backend, policy lock.Policy) *lock.Locker {
	s.Helper()
	locker, err := lock.New(backend, lock.Options{Namespace: string(s.id[:]), Policy: policy})
	s.want(err == nil, "the options are valid")
	s.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(s.Context()), time.Minute)
		defer cancel()
		s.want(locker.Shutdown(ctx) == nil, "the locker stops")
	})
	return locker
}

func (s *suite) take(locker *lock.Locker, name string) *lock.Lock {
	s.Helper()
	held, err := locker.Lock(s.Context(), name)
	if err != nil {
		s.Fatal(err)
	}
	return held
}

func (s *suite) isBusy(locker *lock.Locker, name string) bool {
	err := locker.With(lock.Policy{Wait: idem.NoWait}).Do(s.Context(), name, func(context.Context) error { return nil })
	return errors.Is(err, idem.ErrLockBusy)
}

func hold(s *suite) {
	holder, other := s.locker(s.a, lock.Policy{Lease: long}), s.locker(s.b, lock.Policy{Wait: time.Minute})
	s.want(s.take(holder.With(lock.Policy{Hold: long}), "long").Unlock() == nil, "the lock was held")
	s.want(s.isBusy(other, "long") && s.isBusy(holder, "long"), "the lock is still taken")

	s.want(s.take(holder.With(lock.Policy{Hold: 10 * brief}), "brief").Unlock() == nil, "the lock was held")
	s.want(s.take(other, "brief").Unlock() == nil, "the lock is free long before its lease ends")
}

func grace(s *suite) {
	// The lease is as short as this machine allows: a grant is refused if it takes half of the lease to arrive.
	holder, lease := s.locker(s.a, lock.Policy{Grace: long}), 5*brief
	held, err := holder.With(lock.Policy{Lease: lease}).Lock(s.Context(), "tea")
	for err != nil {
		s.want(lease < 10*time.Second, "a free lock is granted")
		lease *= 2
		held, err = holder.With(lock.Policy{Lease: lease}).Lock(s.Context(), "tea")
	}
	held.Abandon()
	s.outlast(2 * lease)
	s.want(s.isBusy(s.locker(s.b, lock.Policy{}), "tea"), "the lock has outlived its lease")
}

func lockers(s *suite) {
	const callers, turns, names = 8, 10, 2
	var inside, tokens [names]atomic.Int64
	var all sync.WaitGroup
	for _, backend := range []lock.Backend{s.a, s.b} {
		locker := s.locker(backend, lock.Policy{Wait: idem.Forever})
		for caller := range callers {
			n := caller % names
			work := func(ctx context.Context) error {
				defer inside[n].Add(-1)
				holders := inside[n].Add(1)
				previous := tokens[n].Swap(lock.Token(ctx))
				if holders != 1 || previous >= lock.Token(ctx) {
					return errors.New("two holders, or a token out of order")
				}
				time.Sleep(time.Millisecond)
				return nil
			}
			all.Go(func() {
				for range turns {
					if err := locker.Do(s.Context(), fmt.Sprint(n), work); err != nil {
						s.Error(err)
					}
				}
			})
		}
	}
	all.Wait()
}
