// Package storetest is the test suite that every [idem.Store] must pass. Call [Run] from a test of your
// own store. Package storekit has the parts to build one from.
package storetest

import (
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/idem/idem"
)

// Open returns two handles on one new, empty store, as two instances of a
// service would have. It closes them through t.Cleanup.
type Open func(t *testing.T) (a, b idem.Store)

// Run checks a store. It waits on the store's own clock, and takes a few seconds.
func Run(t *testing.T, open Open) {
	t.Helper()
	for _, test := range []struct {
		name string
		run  func(*suite)
	}{
		{"an unused id is absent", unusedIsAbsent},
		{"the first claim wins and the second sees it", firstClaimWins},
		{"every write can be sent twice", writesRepeat},
		{"only the owner writes", onlyOwnerWrites},
		{"a done record never changes", doneNeverChanges},
		{"an unknown record takes a late result", lateResult},
		{"a takeover needs an ended lease and the owner that was seen", takeover},
		{"a claim that arrives after its release does not stick", withdrawnClaim},
		{"renewal extends a live lease only", renewal},
		{"an expired record is absent", expiry},
		{"a record can be kept for ever", forever},
		{"ids and contents are kept byte for byte", exactBytes},
		{"one of many concurrent claims wins", concurrentClaims},
		{"one of many concurrent takeovers wins", concurrentTakeovers},
		{"a listing has every record once", listing},
		{"engines on both handles run each key once", engines},
	} {
		t.Run(test.name, func(t *testing.T) {
			a, b := open(t)
			test.run(&suite{T: t, a: a, b: b})
		})
	}
}

// A long lease or retention outlasts any test. A brief one is for a test that waits for it to end.
const (
	long  = time.Hour
	brief = 20 * time.Millisecond
)

// suite writes through a and reads through b, unless a test says otherwise.
type suite struct {
	*testing.T
	a, b idem.Store
}

func newOwner() (owner idem.Owner) {
	_, _ = rand.Read(owner[:]) // never fails
	return owner
}

func idOf(key string) idem.ID { return idem.Identity{Strategy: "storetest", Key: key}.ID() }

func newClaim(key string, lease time.Duration) idem.Claim {
	return idem.Claim{Lease: idem.Lease{ID: idOf(key), Owner: newOwner(), For: lease, Keep: long}, Meta: []byte(rand.Text())}
}

func done(claim idem.Claim, result string) idem.Finish {
	return idem.Finish{ID: claim.ID, Owner: claim.Owner, State: idem.Done, Result: []byte(result), Keep: long}
}

func unknown(claim idem.Claim) idem.Finish {
	return idem.Finish{ID: claim.ID, Owner: claim.Owner, State: idem.Unknown, Keep: long}
}

func release(claim idem.Claim) idem.Finish {
	return idem.Finish{ID: claim.ID, Owner: claim.Owner, State: idem.Absent}
}

func (s *suite) claim(claim idem.Claim) idem.Record {
	s.Helper()
	record, err := s.a.Claim(s.Context(), claim)
	if err != nil {
		s.Fatalf("Claim: %v", err)
	}
	return record
}

func (s *suite) win(claim idem.Claim) idem.Claim {
	s.Helper()
	if record := s.claim(claim); record.Owner != claim.Owner || record.State != idem.Running {
		s.Fatalf("the claim lost to a record that is %v", record.State)
	}
	return claim
}

func (s *suite) lose(claim idem.Claim) idem.Record {
	s.Helper()
	record := s.claim(claim)
	if record.Owner == claim.Owner {
		s.Fatal("the claim won, and should have lost")
	}
	return record
}

func (s *suite) get(id idem.ID) idem.Record {
	s.Helper()
	record, err := s.b.Get(s.Context(), id)
	if err != nil {
		s.Fatalf("Get: %v", err)
	}
	return record
}

func (s *suite) finish(finish idem.Finish, want error) {
	s.Helper()
	if err := s.a.Finish(s.Context(), finish); !errors.Is(err, want) {
		s.Fatalf("Finish as %v = %v, want %v", finish.State, err, want)
	}
}

func (s *suite) renews(lease idem.Lease) bool {
	s.Helper()
	lost, err := s.a.Renew(s.Context(), []idem.Lease{lease})
	if err != nil {
		s.Fatalf("Renew: %v", err)
	}
	return len(lost) == 0
}

func (s *suite) expect(claim idem.Claim, state idem.State, result string) idem.Record {
	s.Helper()
	record := s.get(claim.ID)
	if record.ID != claim.ID || record.State != state || string(record.Result) != result {
		s.Fatalf("the record is %v with result %.40q, want %v with %.40q", record.State, record.Result, state, result)
	}
	if state != idem.Absent && (record.Owner != claim.Owner || string(record.Meta) != string(claim.Meta)) {
		s.Fatal("the record has another claim's owner or meta")
	}
	return record
}

// outlast waits until the store's clock has moved on by more than d.
func (s *suite) outlast(d time.Duration) {
	s.Helper()
	clock := s.win(newClaim(rand.Text(), long))
	for record := s.get(clock.ID); record.ReadAt.Sub(record.ClaimedAt) <= d; record = s.get(clock.ID) {
		time.Sleep(d / 4)
	}
	s.finish(release(clock), nil)
}

func (s *suite) expectSpan(what string, from, to time.Time, want time.Duration) {
	s.Helper()
	if got := to.Sub(from); (got - want).Abs() > time.Millisecond {
		s.Errorf("%s is %v, want %v", what, got, want)
	}
}
