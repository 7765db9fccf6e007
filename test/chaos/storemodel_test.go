//go:build unix

package chaos_test

import (
	"time"

	"github.com/idem/idem"
)

// record is what a call can see of a stored record. Owners are numbered from 1, and 0 means nobody.
type record struct {
	state  idem.State
	owner  int
	result string
}

// storeCall is a Claim, Get, Renew or Finish.
type storeCall struct {
	method         string
	owner, replace int
	lease          time.Duration // or how long an unknown record lingers
	finish         idem.State
	result         string
	bar            bool

	saw      record // the answer to Claim and Get
	accepted bool   // the answer to Renew and Finish
}

// storeState is the model of one record. It follows the comments of [idem.Store], and shares no code with the stores.
type storeState struct {
	record
	barred uint64 // has a bit for each owner whose late claims the store must refuse
	// The lease ends at some time between earliest and latest.
	earliest, latest time.Duration
	// clock is a time that has certainly passed, because a lease that ended then has been taken over.
	clock time.Duration
}

func (s storeState) leased(c timed[storeCall]) storeState {
	s.earliest, s.latest = c.sent+c.call.lease-clockSlack, c.returned+c.call.lease+clockSlack
	return s
}

func (s storeState) mayBeLive(c span) bool { return c.sent <= s.latest }

func (s storeState) mayHaveLapsed(c span) bool { return c.returned >= s.earliest }

func stepStore(s storeState, c timed[storeCall]) (storeState, bool) {
	switch {
	case c.returned < s.clock:
		return s, false
	case c.call.method == "Claim":
		return s.claim(c)
	case c.call.method == "Renew":
		return s.renew(c)
	case c.call.method == "Finish":
		return s.finish(c)
	}
	return s, c.call.saw == s.record
}

func (s storeState) claim(c timed[storeCall]) (storeState, bool) {
	won := c.inDoubt() || c.call.saw.owner == c.call.owner
	replaces := s.state != idem.Absent && s.state != idem.Done && s.owner == c.call.replace
	switch {
	case s.owner == c.call.owner:
		return s, won
	case s.barred&(1<<c.call.owner) != 0, s.state != idem.Absent && !replaces:
		return s, c.call.saw == s.record
	case replaces && !won:
		return s, c.call.saw == s.record && s.mayBeLive(c.span)
	case replaces && !s.mayHaveLapsed(c.span):
		return s, false
	case replaces:
		s.clock = max(s.clock, s.earliest)
	}
	s.record = record{state: idem.Running, owner: c.call.owner}
	return s.leased(c), won
}

func (s storeState) renew(c timed[storeCall]) (storeState, bool) {
	switch {
	case s.state != idem.Running || s.owner != c.call.owner || !s.mayBeLive(c.span):
		return s, !c.call.accepted
	case c.call.accepted || c.inDoubt():
		return s.leased(c), true
	}
	return s, s.mayHaveLapsed(c.span)
}

func (s storeState) finish(c timed[storeCall]) (storeState, bool) {
	if c.call.bar {
		s.barred |= 1 << c.call.owner
	}
	switch {
	case s.state == idem.Absent:
		return s, c.call.accepted == (c.call.finish == idem.Absent)
	case s.owner != c.call.owner:
		return s, !c.call.accepted
	case s.state == idem.Done:
		return s, c.call.accepted == (c.call.finish == idem.Done)
	case c.call.finish == idem.Absent:
		return storeState{barred: s.barred, clock: s.clock}, c.call.accepted
	}
	s.state, s.result = c.call.finish, c.call.result
	return s.leased(c), c.call.accepted
}
