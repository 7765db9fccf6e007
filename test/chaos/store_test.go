//go:build unix

package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/internal/testkit"
)

const (
	callersPerInstance = 4
	// kept is longer than any run, so that no record and no tombstone expires.
	kept = 24 * time.Hour
)

var shortLeases = []time.Duration{2 * time.Millisecond, 20 * time.Millisecond, 300 * time.Millisecond}

// openInstances opens the store three times, each with its own connections.
func openInstances(t *trial) (opened []storeurl.Locks) {
	for range instances {
		url := testkit.Must(storeurl.Parse(t.store.url(t.placeOf(t.store))))
		store, err := url.OpenLocks(t.Context(), new(testkit.Log).Logger())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { testkit.Check(store.Close()) })
		opened = append(opened, store)
	}
	return opened
}

func testStore(t *trial) {
	stores, records := openInstances(t), &subjects[storeCall]{trial: t}
	do := func(instance int, on *subject[storeCall], call storeCall) (storeCall, bool) {
		answered := records.perform(on, &call, func(ctx context.Context) (string, error) {
			return call.send(ctx, stores[instance].(idem.Store), on.name)
		})
		return call, answered
	}
	t.drive(instances*callersPerInstance, func(client int, random *rand.Rand) {
		on, owner := records.enter(random)
		actAsOwner(owner, random, func(call storeCall) (storeCall, bool) { return do(client%instances, on, call) })
	})
	records.revisit(func(on *subject[storeCall]) bool {
		_, answered := do(0, on, storeCall{method: "Get"})
		return answered
	})
	wantLinearizable(records, stepStore)
	t.expect("Claim won", "Claim lost", "Get", "Renew accepted", "Renew rejected", "Finish accepted", "Finish rejected")
}

// actAsOwner claims a record, sometimes as a takeover. It then renews and finishes the record even if
// the claim has lost, because the store must reject those calls.
func actAsOwner(owner int, random *rand.Rand, do func(storeCall) (_ storeCall, answered bool)) {
	claim := storeCall{method: "Claim", owner: owner, lease: pick(random, shortLeases...)}
	if random.IntN(2) == 0 {
		seen, _ := do(storeCall{method: "Get"})
		claim.replace = seen.saw.owner
	}
	if _, answered := do(claim); !answered && random.IntN(2) == 0 {
		do(claim)
	}
	for step := range random.IntN(4) {
		call := storeCall{method: "Finish", owner: owner}
		switch random.IntN(10) {
		case 0:
			call.finish, call.result = idem.Done, fmt.Sprint("result ", owner, ".", step)
		case 1, 2:
			call.finish, call.lease = idem.Unknown, pick(random, 0, shortLeases[1])
		case 3, 4, 5:
			call.bar = random.IntN(2) == 0
			if do(call); call.bar {
				do(claim) // a copy of the claim that arrives after its release
			}
			return
		default:
			call.method, call.lease = "Renew", claim.lease
		}
		do(call)
	}
}

func (c *storeCall) send(ctx context.Context, store idem.Store, name string) (outcome string, err error) {
	lease := idem.Lease{ID: idem.Identity{Key: name}.ID(), Owner: ownerOf(name, c.owner), For: c.lease, Keep: kept}
	var saw idem.Record
	switch c.method {
	case "Get":
		saw, err = store.Get(ctx, lease.ID)
	case "Claim":
		saw, err = store.Claim(ctx, idem.Claim{Lease: lease, Meta: []byte("meta"), Replace: ownerOf(name, c.replace)})
		outcome = map[bool]string{true: " won", false: " lost"}[saw.Owner == lease.Owner]
	case "Renew":
		var lost []idem.Lease
		lost, err = store.Renew(ctx, []idem.Lease{lease})
		c.accepted = err == nil && len(lost) == 0
		outcome = acceptance(c.accepted)
	case "Finish":
		finish := idem.Finish{ID: lease.ID, Owner: lease.Owner, State: c.finish, Result: []byte(c.result), Linger: c.lease, Keep: kept}
		if c.finish == idem.Absent && !c.bar {
			finish.Keep = 0
		}
		err = store.Finish(ctx, finish)
		if c.accepted = err == nil; errors.Is(err, idem.ErrNotOwner) {
			err = nil
		}
		outcome = acceptance(c.accepted)
	}
	if err == nil {
		c.saw = record{saw.State, int(saw.Owner[0]), string(saw.Result)}
	}
	return c.method + outcome, err
}

func acceptance(accepted bool) string {
	if accepted {
		return " accepted"
	}
	return " rejected"
}
