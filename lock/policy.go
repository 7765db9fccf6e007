package lock

import (
	"cmp"
	"fmt"
	"time"

	"github.com/idem/idem"
)

// Policy says how a lock is taken and kept.
type Policy struct {
	// Wait is how long a caller waits for the lock. Default: 5 s; may be [idem.NoWait] or [idem.Forever].
	Wait time.Duration
	// Lease is how long the lock stays taken after its latest renewal, and so
	// how soon it is free again if its holder dies. Default: 30 s; at least 100 ms.
	Lease time.Duration
	// Fixed turns renewals off. The lock is then lost after nine tenths of its lease, unless it is unlocked sooner.
	Fixed bool
	// Grace is how long a lock that was not unlocked stays taken after its lease has run out. It is for work that
	// can go on without its holder, such as a request to another service: set it to that work's time limit.
	// It applies when the holder dies, loses the lock or abandons it. Unlock does not wait for it. Default: none.
	Grace time.Duration
	// Hold keeps the lock taken until this long after the grant, even if the holder unlocks it or dies sooner.
	// Unlock still returns at once, and the process may exit. Use it with [Locker.TryLock] for a scheduled job,
	// so that a host which starts a little later finds the lock busy and does not run the job again. Default: none.
	Hold time.Duration
}

// maxExtraTime limits Grace and Hold, as package idem limits a lease.
const maxExtraTime = 365 * 24 * time.Hour

// Validate returns an error that names the first field whose value is out of range.
func (p Policy) Validate() error {
	if p.Grace < 0 || p.Grace > maxExtraTime {
		return fmt.Errorf("lock: grace is %v: it must be from nothing to a year", p.Grace)
	}
	if p.Hold < 0 || p.Hold > maxExtraTime {
		return fmt.Errorf("lock: hold is %v: it must be from nothing to a year", p.Hold)
	}
	if p.Wait == idem.Forever {
		p.Wait = 0
	}
	if err := (idem.Policy{Wait: p.Wait, Lease: p.Lease}).Validate(); err != nil {
		return fmt.Errorf("lock: %w", err)
	}
	return nil
}

// or fills the policy's zero fields from defaults.
func (p Policy) or(defaults Policy) Policy {
	return Policy{
		Wait:  cmp.Or(p.Wait, defaults.Wait),
		Lease: cmp.Or(p.Lease, defaults.Lease),
		Fixed: p.Fixed || defaults.Fixed,
		Grace: cmp.Or(p.Grace, defaults.Grace),
		Hold:  cmp.Or(p.Hold, defaults.Hold),
	}
}

// renewalLease is how long the back end keeps the lock after a renewal.
func (p Policy) renewalLease() time.Duration { return p.Lease + p.Grace }

// grantLease is how long the back end keeps the lock after the grant. It covers the
// whole Hold, so that the lock stays taken even if the holder never reaches the back end again.
func (p Policy) grantLease() time.Duration { return max(p.renewalLease(), p.Hold) }
