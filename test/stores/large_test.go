//go:build unix

package stores_test

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

// strictStore fails the test if a store reads a large result that it was asked to defer.
type strictStore struct {
	idem.Store
	t *testing.T
}

func (s strictStore) check(ctx context.Context, record idem.Record) {
	if idem.DefersLargeResults(ctx) && len(record.Result) > idem.LargeResult {
		s.t.Errorf("a result of %d bytes was not deferred", len(record.Result))
	}
}

func (s strictStore) Claim(ctx context.Context, claim idem.Claim) (idem.Record, error) {
	record, err := s.Store.Claim(ctx, claim)
	if s.check(ctx, record); !idem.DefersLargeResults(ctx) {
		s.t.Error("the engine claimed without deferring")
	}
	return record, err
}

func (s strictStore) Get(ctx context.Context, id idem.ID) (idem.Record, error) {
	record, err := s.Store.Get(ctx, id)
	s.check(ctx, record)
	return record, err
}

func TestLargeResultsAreDeferredAndStayWhole(t *testing.T) {
	onEach(t, append([]backend{sqlite}, everyBackend...), func(t *testing.T, db database) {
		store := open(t, db.url)
		engine := testkit.NewInstance(t, strictStore{store, t}, idem.Options{})
		complete := func(request *idem.Request, result []byte) idem.Receipt {
			run, _, err := engine.Begin(t.Context(), request)
			testkit.Check(errors.Join(err, run.Complete(result)))
			receipt := run.Receipt()
			// Taking back a claim that lost writes a bar into the same row.
			lost := idem.Finish{ID: receipt.ID, Owner: idem.Owner{1}, State: idem.Absent, Keep: time.Hour}
			if err := store.Finish(t.Context(), lost); err != nil && !errors.Is(err, idem.ErrNotOwner) {
				t.Fatal(err)
			}
			return receipt
		}
		for key, size := range map[string]int{"at the limit": idem.LargeResult, "over it": idem.LargeResult + 1, "far over it": 300 << 10} {
			request, result := &idem.Request{Key: key}, bytes.Repeat([]byte{0, 0xff, 'x'}, size)[:size]
			receipt := complete(request, result)
			if _, record, err := engine.Begin(t.Context(), request); !bytes.Equal(record.Result, result) {
				t.Errorf("a result %s came back with %d bytes and %v", key, len(record.Result), err)
			}
			if got, done := engine.Replay(request, &receipt); done && !bytes.Equal(got, result) {
				t.Errorf("the short cut to a result %s gave %d bytes", key, len(got))
			}
			claim := idem.Claim{Lease: idem.Lease{ID: receipt.ID, Owner: idem.Owner{2}, For: time.Minute}}
			if record, err := store.Claim(t.Context(), claim); !bytes.Equal(record.Result, result) {
				t.Errorf("a claim that does not defer got %d bytes of a result %s, and %v", len(record.Result), key, err)
			}
		}

		brief := &idem.Request{Key: "brief", Policy: idem.Policy{Retention: time.Second}}
		complete(brief, make([]byte, 100<<10))
		testkit.Eventually(t, "an expired large result to be replaced", func() bool {
			time.Sleep(100 * time.Millisecond)
			run, _, err := engine.Begin(t.Context(), brief)
			if testkit.Check(err); run != nil {
				run.Release()
			}
			return run != nil
		})
	})
}

// The two results together are more than may be read at once, so the second waits until the first is let go.
func (a *app[Tx]) largeResultsTakeTurns() {
	engine, result := a.Engine(), make([]byte, 4<<20+1)
	first, second := &idem.Request{Key: "first", HoldResult: true}, &idem.Request{Key: "second"}
	for _, request := range []*idem.Request{first, second} {
		run, _, err := engine.Begin(a.Context(), request)
		testkit.Check(errors.Join(err, run.Complete(result)))
	}
	replay := func(ctx context.Context, request *idem.Request) error {
		_, record, err := engine.Begin(ctx, request)
		if err == nil && !bytes.Equal(record.Result, result) {
			a.Errorf("the replay has %d bytes", len(record.Result))
		}
		return err
	}
	a.want(replay(a.Context(), first), nil)
	ctx, cancel := context.WithTimeout(a.Context(), 300*time.Millisecond)
	defer cancel()
	a.want(replay(ctx, second), context.DeadlineExceeded)
	first.FreeResult()
	a.want(replay(a.Context(), second), nil)
}
