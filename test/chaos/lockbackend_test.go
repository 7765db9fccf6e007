//go:build unix

package chaos_test

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/lock"
)

// lockCall is an Acquire, Renew or Release.
type lockCall struct {
	method string
	owner  int
	lease  time.Duration

	held  bool
	token int64
}

// lockState is the model of one lock. It follows the comments of [lock.Backend].
// It keeps a holder whose lease has lapsed, until that holder releases the lock or is replaced.
type lockState struct {
	holder int
	until  time.Duration // the holder has the lock until this time at least
	token  int64         // the largest token that was granted
	clock  time.Duration // has certainly passed, because a holder whose lease ended then was replaced
}

func stepLock(s lockState, c timed[lockCall]) (lockState, bool) {
	mine, mayHaveLapsed, held := s.holder == c.call.owner, c.returned >= s.until, c.call.held || c.inDoubt()
	until := max(s.until, c.sent+c.call.lease-clockSlack)
	switch {
	case c.returned < s.clock:
		return s, false
	case c.call.method == "Acquire" && !held:
		return s, s.holder != 0 && !mine
	case c.call.method == "Acquire":
		if !mine {
			s.clock = max(s.clock, s.until)
		}
		return lockState{c.call.owner, until, max(s.token, c.call.token), s.clock}, (mine || mayHaveLapsed) && c.call.token > s.token
	case !mine || !held:
		return s, !held && (!mine || mayHaveLapsed)
	case c.call.method == "Renew":
		s.until = until
	default:
		s.holder, s.until = 0, 0
	}
	return s, true
}

// lockScripts are the calls that one owner makes. An owner goes on even if it was refused, and one script never releases the lock.
var lockScripts = [][]string{{"Acquire", "Release"}, {"Acquire", "Renew", "Release"}, {"Acquire", "Acquire", "Release", "Renew"}, {"Acquire", "Renew"}}

func testLockBackend(t *trial) {
	stores, locks := openInstances(t), &subjects[lockCall]{trial: t}
	do := func(instance int, on *subject[lockCall], call lockCall) (answered bool) {
		return locks.perform(on, &call, func(ctx context.Context) (string, error) { return call.send(ctx, stores[instance], on.name) })
	}
	t.drive(instances*callersPerInstance, func(client int, random *rand.Rand) {
		on, owner := locks.enter(random)
		lease := pick(random, pick(random, shortLeases...), pick(random, shortLeases...), kept) // a lock with the long lease must survive every crash
		for _, method := range pick(random, lockScripts...) {
			do(client%instances, on, lockCall{method: method, owner: owner, lease: lease})
		}
	})
	locks.revisit(func(on *subject[lockCall]) bool {
		return do(0, on, lockCall{method: "Acquire", owner: ownersPerSubject + 1, lease: shortLeases[0]})
	})
	wantLinearizable(locks, stepLock)
	t.expect("Acquire accepted", "Acquire rejected", "Renew accepted", "Renew rejected", "Release accepted", "Release rejected")
}

func (c *lockCall) send(ctx context.Context, backend lock.Backend, name string) (string, error) {
	id := idem.Identity{Key: name}.ID()
	change := lock.Change{ID: lock.ID(id[:]), Lease: c.lease}
	*map[string]*lock.Owner{"Acquire": &change.Acquire, "Renew": &change.Renew, "Release": &change.Release}[c.method] = ownerOf(name, c.owner)
	outcome, err := backend.ChangeLock(ctx, change)
	if err == nil {
		c.held, c.token = outcome.Held || outcome.Token != 0, outcome.Token
	}
	return c.method + acceptance(c.held), err
}
