package storetest

import (
	"bytes"
	"strings"
	"time"

	"github.com/idem/idem"
)

func unusedIsAbsent(s *suite) {
	claim := newClaim("k", long)
	s.expect(claim, idem.Absent, "")
	s.finish(release(claim), nil)
	s.finish(done(claim, "r"), idem.ErrNotOwner)
	s.finish(unknown(claim), idem.ErrNotOwner)
	if s.renews(claim.Lease) {
		s.Error("a lease on no record was renewed")
	}
	s.expect(claim, idem.Absent, "")
}

func firstClaimWins(s *suite) {
	first := s.win(newClaim("k", time.Minute))
	record := s.expect(first, idem.Running, "")
	s.expectSpan("the lease", record.ClaimedAt, record.LeaseUntil, time.Minute)
	s.expectSpan("the time kept after the lease", record.LeaseUntil, record.ExpiresAt, long)
	if record.ReadAt.Before(record.ClaimedAt) {
		s.Errorf("read at %v, before the claim at %v", record.ReadAt, record.ClaimedAt)
	}
	if seen := s.lose(newClaim("k", long)); seen.State != idem.Running || seen.Owner != first.Owner || !bytes.Equal(seen.Meta, first.Meta) {
		s.Errorf("the loser saw %+v", seen)
	}
	s.finish(done(first, "r"), nil)
	if seen := s.lose(newClaim("k", long)); seen.State != idem.Done || string(seen.Result) != "r" || !bytes.Equal(seen.Meta, first.Meta) {
		s.Errorf("the loser saw %+v", seen)
	}
	finished := s.get(first.ID)
	if finished.ClaimedAt.Before(record.ClaimedAt.Add(-time.Millisecond)) || finished.LeaseUntil.Before(finished.ClaimedAt) {
		s.Errorf("claimed at %v, but once done at %v it says %v", record.ClaimedAt, finished.LeaseUntil, finished.ClaimedAt)
	}
	s.expectSpan("the retention", finished.LeaseUntil, finished.ExpiresAt, long)
}

func writesRepeat(s *suite) {
	for state, finish := range map[idem.State]func(idem.Claim) idem.Finish{
		idem.Done: func(claim idem.Claim) idem.Finish { return done(claim, "") }, idem.Unknown: unknown, idem.Absent: release,
	} {
		claim := s.win(s.win(newClaim(state.String(), long)))
		for range 3 { // some of these change no column
			if !s.renews(claim.Lease) {
				s.Fatal("a repeated renewal lost the lease")
			}
		}
		for range 3 {
			s.finish(finish(claim), nil)
		}
		s.expect(claim, state, "")
	}
}

func onlyOwnerWrites(s *suite) {
	owner, other := s.win(newClaim("k", long)), newClaim("k", long)
	for _, finish := range []idem.Finish{done(other, "r"), unknown(other), release(other)} {
		s.finish(finish, idem.ErrNotOwner)
	}
	if s.renews(other.Lease) {
		s.Error("another owner renewed the lease")
	}
	s.expect(owner, idem.Running, "")
	s.finish(release(owner), nil)
	s.win(other)
}

func doneNeverChanges(s *suite) {
	claim := s.win(newClaim("k", long))
	s.finish(done(claim, "first"), nil)
	before := s.get(claim.ID)
	s.outlast(brief)

	s.finish(done(claim, "second"), nil)
	s.finish(unknown(claim), idem.ErrNotOwner)
	s.finish(release(claim), idem.ErrNotOwner)
	s.finish(done(newClaim("k", long), "third"), idem.ErrNotOwner)
	s.lose(replacing(claim))
	s.claim(claim)
	if s.renews(claim.Lease) {
		s.Error("a done record was renewed")
	}
	if after := s.expect(claim, idem.Done, "first"); !after.ExpiresAt.Equal(before.ExpiresAt) {
		s.Errorf("the expiry moved from %v to %v", before.ExpiresAt, after.ExpiresAt)
	}
}

func lateResult(s *suite) {
	marked, lapsed := s.win(newClaim("marked", long)), s.win(newClaim("lapsed", brief))
	s.finish(unknown(marked), nil)
	s.outlast(brief)
	s.expect(marked, idem.Unknown, "")
	s.expect(lapsed, idem.Running, "")
	for key, claim := range map[string]idem.Claim{"marked": marked, "lapsed": lapsed} {
		s.lose(newClaim(key, long))
		s.finish(done(claim, "late"), nil)
		s.expect(claim, idem.Done, "late")
	}
}

func replacing(claim idem.Claim) idem.Claim {
	next := newClaim("", long)
	next.ID, next.Replace = claim.ID, claim.Owner
	return next
}

func takeover(s *suite) {
	live := s.win(newClaim("live", long))
	s.lose(replacing(live))
	lingering := unknown(live)
	lingering.Linger = long
	s.finish(lingering, nil)
	s.lose(replacing(live))
	s.finish(unknown(live), nil)
	s.win(replacing(live))

	old, finished := s.win(newClaim("old", brief)), s.win(newClaim("finished", brief))
	s.outlast(brief)
	s.lose(replacing(newClaim("old", long)))
	next := s.win(s.win(replacing(old)))
	s.lose(replacing(old))
	for _, late := range []idem.Finish{done(old, "late"), unknown(old), release(old)} {
		s.finish(late, idem.ErrNotOwner)
	}
	s.expect(next, idem.Running, "")

	s.finish(done(finished, "just in time"), nil)
	if seen := s.lose(replacing(finished)); string(seen.Result) != "just in time" {
		s.Errorf("the takeover saw the result %q", seen.Result)
	}
	s.win(replacing(newClaim("gone", long)))
}

func withdrawnClaim(s *suite) {
	withdrawal := func(claim idem.Claim, keep time.Duration) idem.Finish {
		finish := release(claim)
		finish.Keep = keep
		return finish
	}
	delayed := newClaim("k", long)
	s.finish(withdrawal(delayed, long), nil)
	s.lose(delayed)
	s.expect(delayed, idem.Absent, "")

	// A tombstone holds while others come and go, also if it is set while one of them has the record.
	other, second := s.win(newClaim("k", long)), newClaim("k", long)
	s.finish(withdrawal(second, long), idem.ErrNotOwner)
	s.finish(withdrawal(other, long), nil)
	for _, claim := range []idem.Claim{delayed, second, other} {
		s.lose(claim)
	}
	s.expect(delayed, idem.Absent, "")

	passing := newClaim("k", long)
	s.finish(withdrawal(passing, brief), nil)
	s.outlast(brief)
	s.win(passing)
}

func renewal(s *suite) {
	live, lapsed, marked := s.win(newClaim("live", time.Minute)), s.win(newClaim("lapsed", brief)), s.win(newClaim("marked", long))
	s.finish(unknown(marked), nil)
	s.outlast(brief)
	live.For, live.Keep, lapsed.For = long, 2*long, long
	lost, err := s.b.Renew(s.Context(), []idem.Lease{lapsed.Lease, live.Lease, marked.Lease})
	if err != nil || len(lost) != 2 || lost[0] == lost[1] || lost[0] == live.Lease || lost[1] == live.Lease {
		s.Fatalf("Renew = %v, %v; want the lapsed and the unknown lease", lost, err)
	}
	record := s.expect(live, idem.Running, "")
	if lease := record.LeaseUntil.Sub(record.ClaimedAt); lease <= long {
		s.Errorf("the renewed lease ends %v after the claim", lease)
	}
	s.expectSpan("the time kept after the lease", record.LeaseUntil, record.ExpiresAt, 2*long)
	if record := s.get(lapsed.ID); record.LeaseUntil.After(record.ReadAt) {
		s.Error("a lapsed lease came back to life")
	}
}

func expiry(s *suite) {
	finished, marked, dead := s.win(newClaim("finished", long)), s.win(newClaim("marked", long)), newClaim("dead", brief)
	dead.Keep = brief
	s.win(dead)
	for _, finish := range []idem.Finish{done(finished, "old"), unknown(marked)} {
		finish.Keep = brief
		s.finish(finish, nil)
	}
	slow := s.win(newClaim("slow", long))
	s.outlast(2 * brief)

	for key, old := range map[string]idem.Claim{"finished": finished, "marked": marked, "dead": dead} {
		s.expect(old, idem.Absent, "")
		s.finish(done(old, "late"), idem.ErrNotOwner)
		fresh := s.win(newClaim(key, long))
		s.expect(fresh, idem.Running, "")
		s.finish(done(fresh, "new"), nil)
		s.expect(fresh, idem.Done, "new")
	}
	s.finish(done(slow, "r"), nil)
	if record := s.get(slow.ID); record.ExpiresAt.Sub(record.ClaimedAt) <= long+brief {
		s.Error("retention does not count from completion")
	}
}

func forever(s *suite) {
	claim := newClaim("k", long)
	claim.Keep = idem.Forever
	s.win(claim)
	if !s.renews(claim.Lease) {
		s.Fatal("the lease was lost")
	}
	finish := done(claim, "r")
	finish.Keep = idem.Forever
	s.finish(finish, nil)
	if record := s.expect(claim, idem.Done, "r"); record.ExpiresAt.Before(record.ReadAt.AddDate(200, 0, 0)) {
		s.Errorf("it expires at %v", record.ExpiresAt)
	}
}

func exactBytes(s *suite) {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	// Ids that a collation, a trimmed space or a short index would confuse.
	for i, last := range []byte{0, 'a', 'A', ' ', 0xFF} {
		claim := newClaim("", long)
		claim.ID, claim.Meta = idem.ID{}, append(bytes.Clone(everyByte), last)
		claim.ID[len(claim.ID)-1] = last
		result := strings.Repeat(string(everyByte), []int{0, 1, 20, 300, 17 << 10}[i])
		given := claim
		given.Meta = bytes.Clone(claim.Meta)
		s.win(given)
		clear(given.Meta) // callers reuse their buffers
		finish := done(claim, result)
		s.finish(finish, nil)
		clear(finish.Result)
		s.expect(claim, idem.Done, result)
	}
}
