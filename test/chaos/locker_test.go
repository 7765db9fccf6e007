//go:build unix

package chaos_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/lock"
)

const lockerLease = 400 * time.Millisecond

// turn is the moment at which a holder got the lock, or at which it stopped holding the lock.
type turn struct {
	ends  bool
	token int64
}

type turnState struct {
	held  bool
	token int64
}

func stepTurn(s turnState, c timed[turn]) (turnState, bool) {
	if !c.call.ends {
		return turnState{true, c.call.token}, !s.held && c.call.token > s.token
	}
	if s.token == c.call.token {
		s.held = false
	}
	return s, true
}

// testLocker tests [lock.Locker] with its queue and its renewals. testLockBackend tests only the back end below it.
func testLocker(t *trial) {
	var lockers []*lock.Locker
	for _, backend := range openInstances(t) {
		locker := testkit.Must(lock.New(backend, lock.Options{Policy: lock.Policy{Lease: lockerLease, Wait: callLimit}, Logger: new(testkit.Log).Logger()}))
		t.Cleanup(func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			if err := locker.Shutdown(ctx); err != nil {
				t.Error(err)
			}
		})
		lockers = append(lockers, locker)
	}
	locks := &subjects[turn]{trial: t}
	t.drive(instances*callersPerInstance, func(client int, random *rand.Rand) {
		on, _ := locks.enter(random)
		holds := time.Millisecond
		if random.IntN(40) == 0 {
			holds = lockerLease * 3 / 2
		}
		t.outcomes.add(takeTurn(locks, on, lockers[client%instances], holds), 1)
	})
	wantLinearizable(locks, stepTurn)
	t.expect("held to the end")
}

func takeTurn(locks *subjects[turn], on *subject[turn], locker *lock.Locker, holds time.Duration) (outcome string) {
	sent := now()
	held, err := locker.Lock(locks.Context(), on.name)
	if errors.Is(err, idem.ErrLockBusy) {
		return "busy"
	} else if err != nil {
		locks.turnAway(on)
		time.Sleep(20 * time.Millisecond)
		return "refused"
	}
	granted := now()
	locks.record(on, timed[turn]{span{sent, granted}, turn{token: held.Token()}})
	locks.operations.Add(1)
	lastLive := sent
	for at := granted; held.Context().Err() == nil; at = now() {
		if lastLive = at; at > granted+holds {
			break
		}
		time.Sleep(time.Millisecond)
	}
	// The turn ended at some time after the holder last found its context live, whatever Unlock says.
	locks.record(on, timed[turn]{span{lastLive, now()}, turn{ends: true, token: held.Token()}})
	if held.Unlock() != nil {
		return "lost"
	}
	return "held to the end"
}
