package idem_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

// hugeResult is so large that two do not pass a gate together.
var hugeResult = bytes.Repeat([]byte("x"), 5<<20)

// deferringStore defers large results, and takes a moment over each that it reads or writes.
type deferringStore struct {
	idem.Store
	reads, writing, mostWriting atomic.Int32
}

func (s *deferringStore) answer(ctx context.Context, record idem.Record, err error) (idem.Record, error) {
	if len(record.Result) <= idem.LargeResult {
		return record, err
	}
	if idem.DefersLargeResults(ctx) {
		return idem.Record{}, idem.DeferResult(int64(len(record.Result)))
	}
	s.reads.Add(1)
	time.Sleep(time.Millisecond)
	return record, err
}

func (s *deferringStore) Claim(ctx context.Context, claim idem.Claim) (idem.Record, error) {
	record, err := s.Store.Claim(ctx, claim)
	return s.answer(ctx, record, err)
}

func (s *deferringStore) Get(ctx context.Context, id idem.ID) (idem.Record, error) {
	record, err := s.Store.Get(ctx, id)
	return s.answer(ctx, record, err)
}

func (s *deferringStore) Finish(ctx context.Context, finish idem.Finish) error {
	if len(finish.Result) > idem.LargeResult {
		s.mostWriting.Store(max(s.mostWriting.Load(), s.writing.Add(1)))
		time.Sleep(time.Millisecond)
		s.writing.Add(-1)
	}
	return s.Store.Finish(ctx, finish)
}

func completeWith(t *testing.T, engine testkit.Instance, key string, result []byte) {
	t.Helper()
	run, _, err := engine.Begin(t.Context(), &idem.Request{Key: key})
	testkit.Check(err)
	testkit.Check(run.Complete(result))
}

func TestLargeResultsAreReadOnlyWhenThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &deferringStore{Store: testkit.MemoryStore(t)}
		engine := testkit.NewInstance(t, store, idem.Options{})
		medium := hugeResult[:100<<10]
		for key, result := range map[string][]byte{"held": hugeResult, "huge": hugeResult, "medium": medium, "small": medium[:9]} {
			completeWith(t, engine, key, result)
		}
		replay := func(request *idem.Request, want []byte) {
			if _, record, err := engine.Begin(t.Context(), request); err != nil || !bytes.Equal(record.Result, want) {
				t.Errorf("%s gave %d bytes and %v", request.Key, len(record.Result), err)
			}
		}
		holder := &idem.Request{Key: "held", HoldResult: true}
		replay(holder, hugeResult)
		if _, _, err := engine.Begin(t.Context(), &idem.Request{Key: "huge"}); !errors.Is(err, idem.ErrOverloaded) || !engine.Logs.Has("large results are being read") {
			t.Errorf("a retry that never had its turn got %v, and the log is %s", err, engine.Logs)
		}

		var retries sync.WaitGroup
		for range 50 {
			retries.Go(func() { replay(&idem.Request{Key: "huge"}, hugeResult) })
		}
		synctest.Wait()
		replay(&idem.Request{Key: "small"}, medium[:9])
		replay(&idem.Request{Key: "medium"}, medium)
		if reads := store.reads.Load(); reads != 2 {
			t.Errorf("%d large results were read while there was no room, want the held and the medium one", reads)
		}
		holder.FreeResult()
		retries.Wait()
		if reads := store.reads.Load(); reads != 3 || engine.Logs.Has("the store failed") {
			t.Errorf("the retries of one result took %d reads, and the log is %s", reads-2, engine.Logs)
		}
		if state, err := engine.State(&idem.Request{Key: "huge"}); state != idem.Done {
			t.Errorf("its state is %v, %v", state, err)
		}
	})
}

func TestDuplicateThatWaitedGetsALargeResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine := testkit.NewInstance(t, &deferringStore{Store: testkit.MemoryStore(t)}, idem.Options{})
		run, _, err := engine.Begin(t.Context(), &idem.Request{Key: "k"})
		testkit.Check(err)
		time.AfterFunc(100*time.Millisecond, func() { testkit.Check(run.Complete(hugeResult)) })
		if _, record, err := engine.Begin(t.Context(), &idem.Request{Key: "k"}); !bytes.Equal(record.Result, hugeResult) {
			t.Errorf("it got %d bytes and %v", len(record.Result), err)
		}
	})
}

func TestLargeResultsAreWrittenInTurnAndLeaveRoomForSmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &deferringStore{Store: testkit.MemoryStore(t)}
		engine := testkit.NewInstance(t, store, idem.Options{MaxPendingBytes: 24 << 20})
		engine.Link.Break("Finish", testkit.Drop)
		var runs sync.WaitGroup
		for i := range 8 {
			runs.Go(func() { completeWith(t, engine, fmt.Sprint(i), hugeResult) })
		}
		time.Sleep(25 * time.Second)
		completeWith(t, engine, "small", nil) // which a spent budget for background writes would refuse
		engine.Link.Heal()
		runs.Wait()
		testkit.Check(engine.Shutdown(t.Context()))
		for _, record := range testkit.Must(store.List(t.Context(), idem.Query{Limit: 10})).Records {
			if record.State != idem.Done {
				t.Errorf("a record is %v", record.State)
			}
		}
		if most := store.mostWriting.Load(); most > 2 {
			t.Errorf("%d were written at once, want one and one in the background", most)
		}
	})
}

func TestOverloadIsLoggedOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{MaxInFlight: 1})
		run, _, err := engine.Begin(t.Context(), &idem.Request{Key: "first"})
		testkit.Check(err)
		defer run.Release()
		for range 11 {
			if _, _, err := engine.Begin(t.Context(), &idem.Request{Key: "excess"}); !errors.Is(err, idem.ErrOverloaded) {
				t.Fatalf("got %v", err)
			}
			time.Sleep(100 * time.Millisecond)
		}
		if log := engine.Logs.String(); strings.Count(log, "refused as overloaded") != 2 || !strings.Contains(log, "count=10") {
			t.Errorf("the log is %s", log)
		}
	})
}
