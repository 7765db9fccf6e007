package idem

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"time"
)

// Options configure an [Engine]. The zero value is the safe default.
type Options struct {
	// Policy holds the defaults for calls that do not set their own.
	Policy Policy
	// Namespace keeps applications that share a store apart. Changing it makes
	// every stored key new again. Default: empty.
	Namespace string
	// Instance names this process in its records. Default: host name and process id.
	Instance string
	// Logger receives store failures and unknown outcomes. Default: slog.Default().
	Logger *slog.Logger

	// MaxInFlight limits the calls that are running, waiting or being recorded. Default: 100,000.
	MaxInFlight int
	// MaxWaiters limits the duplicates that wait for a running call. Default: 20,000.
	MaxWaiters int
	// MaxPendingBytes limits the writes that are retried in the background. Each
	// counts as its result plus 16 KiB. Default: 256 MiB, and at most an eighth of GOMEMLIMIT.
	MaxPendingBytes int64
}

// Policy says how one kind of work is run and remembered. A zero field takes
// the engine's value, and then the default named here.
type Policy struct {
	// Lease is how long a record counts as running after its owner last renewed it. The
	// engine renews the lease while the work runs. Default: 30 s; at least 100 ms.
	Lease time.Duration
	// Timeout is how long the work may run before its context is cancelled. A timeout never frees the key. Default: 60 s.
	Timeout time.Duration
	// Wait is how long a duplicate waits for running work. Default: 5 s; NoWait refuses at once.
	Wait time.Duration
	// Retention is how long a result is replayed, counted from when the work completed. Default: 24 h; may be Forever.
	Retention time.Duration
	// KeepUnknown is how long an unfinished record blocks its key. Default: 30 days; may be Forever.
	KeepUnknown time.Duration
	// OnFailure says whether a retry runs the work again after a failure. Default: Hold.
	OnFailure OnFailure
}

const (
	// Forever keeps a record for as long as a time.Duration can say: 292 years.
	Forever time.Duration = math.MaxInt64
	// NoWait refuses a duplicate of running work at once.
	NoWait time.Duration = -1

	minLease = 100 * time.Millisecond
	// maxRunTime keeps sums of durations far from overflow.
	maxRunTime = 365 * 24 * time.Hour
)

// OnFailure is the choice between never running twice and always finishing.
type OnFailure string

const (
	// Hold stores an error and replays it. After a crash, a panic, a timeout or
	// a lost reply the record is unknown, and the work is not repeated.
	Hold OnFailure = "hold"
	// Rerun frees the key after an error. After a crash, a panic, a timeout or a
	// lost reply, a retry runs the work again once the earlier attempt cannot
	// still be running. The work must be able to finish what was half done.
	Rerun OnFailure = "rerun"
)

// DefaultPolicy returns what the zero Policy means.
func DefaultPolicy() Policy {
	return Policy{
		Lease: 30 * time.Second, Timeout: time.Minute, Wait: 5 * time.Second,
		Retention: 24 * time.Hour, KeepUnknown: 30 * 24 * time.Hour, OnFailure: Hold,
	}
}

// Validate returns an error that names the first field with an impossible value.
func (p Policy) Validate() error {
	switch {
	case p.Lease != 0 && (p.Lease < minLease || p.Lease > maxRunTime):
		return fmt.Errorf("lease is %v: it must be from %v to a year", p.Lease, minLease)
	case p.Timeout != 0 && (p.Timeout < time.Millisecond || p.Timeout > maxRunTime):
		return fmt.Errorf("timeout is %v: it must be from 1ms to a year", p.Timeout)
	case p.Wait < NoWait || p.Wait > maxRunTime:
		return fmt.Errorf("wait is %v: it must be from nothing (NoWait) to a year", p.Wait)
	case p.Retention != 0 && p.Retention < time.Millisecond:
		return fmt.Errorf("retention is %v: it must be at least 1ms", p.Retention)
	case p.KeepUnknown != 0 && p.KeepUnknown < time.Millisecond:
		return fmt.Errorf("the time to keep an unknown record is %v: it must be at least 1ms", p.KeepUnknown)
	case p.OnFailure != "" && p.OnFailure != Hold && p.OnFailure != Rerun:
		return fmt.Errorf("the failure policy is %q: it must be %q or %q", p.OnFailure, Hold, Rerun)
	}
	return nil
}

func (p Policy) or(defaults Policy) Policy {
	return Policy{
		Lease:       cmp.Or(p.Lease, defaults.Lease),
		Timeout:     cmp.Or(p.Timeout, defaults.Timeout),
		Wait:        cmp.Or(p.Wait, defaults.Wait),
		Retention:   cmp.Or(p.Retention, defaults.Retention),
		KeepUnknown: cmp.Or(p.KeepUnknown, defaults.KeepUnknown),
		OnFailure:   cmp.Or(p.OnFailure, defaults.OnFailure),
	}
}

// keepUnfinished returns how long an unfinished record is kept. That is at least the timeout, so a record never expires while its work may be running.
func (p Policy) keepUnfinished() time.Duration { return max(p.KeepUnknown, p.Timeout) }
