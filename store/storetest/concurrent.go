package storetest

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
)

// race sends eight claims at once, through both handles, and expects all to see one winner.
func (s *suite) race(next func() idem.Claim) {
	s.Helper()
	var owners [8]idem.Owner
	var wins atomic.Int32
	var all sync.WaitGroup
	for i := range owners {
		all.Go(func() {
			claim := next()
			record, err := []idem.Store{s.a, s.b}[i%2].Claim(s.Context(), claim)
			if err != nil {
				s.Errorf("Claim: %v", err)
			}
			owners[i] = record.Owner
			if record.Owner == claim.Owner {
				wins.Add(1)
			}
		})
	}
	all.Wait()
	for _, owner := range owners {
		if wins.Load() != 1 || owner != owners[0] {
			s.Fatalf("%d claims won, and they saw the owners %x", wins.Load(), owners)
		}
	}
}

func concurrentClaims(s *suite) {
	for key := range 50 {
		s.race(func() idem.Claim { return newClaim(strconv.Itoa(key), long) })
	}
}

func concurrentTakeovers(s *suite) {
	for key := range 20 {
		old := s.win(newClaim(strconv.Itoa(key), long))
		s.finish(unknown(old), nil)
		s.race(func() idem.Claim { return replacing(old) })
	}
}

func listing(s *suite) {
	want := map[idem.ID]idem.State{}
	for i := range 60 {
		claim := s.win(newClaim(strconv.Itoa(i), long))
		want[claim.ID] = idem.Running
		switch i % 4 {
		case 0:
			s.finish(done(claim, "secret"), nil)
			want[claim.ID] = idem.Done
		case 1:
			s.finish(unknown(claim), nil)
			want[claim.ID] = idem.Unknown
		case 2:
			expiring := done(claim, "")
			expiring.Keep = brief
			s.finish(expiring, nil)
			delete(want, claim.ID)
		}
	}
	s.outlast(brief)
	for unfinished, count := range map[bool]int{false: 45, true: 30} {
		seen := map[idem.ID]bool{}
		for query := (idem.Query{Unfinished: unfinished, Limit: 7}); ; {
			page, err := s.b.List(s.Context(), query)
			if err != nil || len(page.Records) > query.Limit {
				s.Fatalf("List = %d records, %v", len(page.Records), err)
			}
			for _, r := range page.Records {
				if seen[r.ID] || r.State != want[r.ID] || unfinished && r.State == idem.Done || len(r.Result) > 0 || len(r.Meta) == 0 {
					s.Errorf("listed %+v", r)
				}
				seen[r.ID] = true
			}
			query.After = page.Next
			if page.Next == "" {
				break
			}
		}
		if len(seen) != count {
			s.Errorf("with Unfinished %v, %d records were listed, want %d", unfinished, len(seen), count)
		}
	}
	if _, err := s.b.List(s.Context(), idem.Query{}); err == nil {
		s.Error("a listing with no limit was not refused")
	}
}

func engines(s *suite) {
	keys := []string{"Order-a", "order-A", "order-a", "order-a ", "注文", "a\x00b", "'; --"}
	runs := make([]atomic.Int32, len(keys))
	var all sync.WaitGroup
	for _, store := range []idem.Store{s.a, s.b} {
		engine, err := idem.New(store, idem.Options{Policy: idem.Policy{Wait: time.Minute}})
		if err != nil {
			s.Fatal(err)
		}
		s.Cleanup(func() {
			if err := engine.Shutdown(context.Background()); err != nil {
				s.Error(err)
			}
		})
		for n := range 5 * len(keys) {
			i := n % len(keys)
			all.Go(func() {
				got, err := idem.Do(s.Context(), engine, idem.Call{Op: "echo", Key: keys[i]}, func(context.Context) (string, error) {
					runs[i].Add(1)
					return keys[i], nil
				})
				if got != keys[i] || err != nil {
					s.Errorf("key %q gave %q, %v", keys[i], got, err)
				}
			})
		}
	}
	all.Wait()
	for i := range runs {
		if n := runs[i].Load(); n != 1 {
			s.Errorf("key %q ran %d times", keys[i], n)
		}
	}
}
