package storekit_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/store/storekit"
)

func TestLoneItemRunsUnderItsCallersContextAndABatchUnderItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := storekit.NewBatcher(storekit.BatchOptions{MaxSize: 9, Timeout: time.Minute}, func(ctx context.Context, items []*time.Duration) {
			deadline, _ := ctx.Deadline()
			for _, item := range items {
				*item = time.Until(deadline)
			}
			time.Sleep(time.Second)
		})
		defer b.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		var limits [3]time.Duration
		var callers sync.WaitGroup
		for i := range limits {
			callers.Go(func() { testkit.Check(b.Do(ctx, &limits[i])) })
			synctest.Wait()
		}
		if callers.Wait(); limits != [3]time.Duration{time.Hour, time.Minute, time.Minute} {
			t.Fatalf("the limits were %v", limits)
		}
	})
}

func TestCallsGatherWhileABatchIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var batches [][]int
		b := storekit.NewBatcher(storekit.BatchOptions{MaxSize: 3}, func(_ context.Context, items []int) {
			batches = append(batches, append([]int(nil), items...))
			time.Sleep(time.Second)
		})
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		errs := make([]error, 7)
		for i := range errs {
			ctx, do := t.Context(), b.Do
			switch i {
			case 0, 2:
				ctx = impatient
			case 6:
				do = b.DoFirst
			}
			go func() { errs[i] = do(ctx, i) }()
			synctest.Wait()
		}
		start := time.Now()
		b.Close()
		synctest.Wait()

		if want := [][]int{{0}, {6, 1, 3}, {4, 5}}; !reflect.DeepEqual(batches, want) || time.Since(start) != 3*time.Second {
			t.Errorf("served %v in %v, want %v with no pause", batches, time.Since(start), want)
		}
		if errs[0] == nil || errors.Is(errs[0], storekit.ErrNotSent) || !errors.Is(errs[2], storekit.ErrNotSent) || errs[1] != nil {
			t.Errorf("the errors are %v", errs)
		}
		if err := storekit.NotSent(b.Do(t.Context(), 9)); !errors.Is(err, storekit.ErrNotSent) || !strings.Contains(err.Error(), "it is closed") {
			t.Errorf("after Close: %v", err)
		}
	})
}

func TestWorkersShareABacklogAndLeaveAFewItemsToGather(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sizes := make(chan int, 100)
		b := storekit.NewBatcher(storekit.BatchOptions{MaxSize: 100, Workers: 2}, func(_ context.Context, items []int) {
			sizes <- len(items)
			time.Sleep(time.Duration(len(items)) * time.Second)
		})
		for i := range 1 + 16 + 60 {
			go func() { testkit.Check(b.Do(t.Context(), i)) }()
			synctest.Wait()
		}
		time.Sleep(time.Hour)
		b.Close()
		close(sizes)
		var got []int
		for size := range sizes {
			got = append(got, size)
		}
		if want := []int{1, 16, 38, 22}; !reflect.DeepEqual(got, want) {
			t.Errorf("the batches had %v items, want %v", got, want)
		}
	})
}
