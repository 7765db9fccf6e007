package cached_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem/internal/cached"
)

func TestValueIsLoadedOnceRefreshedBehindAndOutlastsAShortOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var loads atomic.Int32
		var down atomic.Bool
		v := cached.Value[int32]{Refresh: time.Minute, MaxAge: time.Hour, Load: func() (int32, error) {
			if time.Sleep(time.Second); down.Load() {
				return 0, errors.New("down")
			}
			return loads.Add(1), nil
		}}
		want := func(get func() (int32, error), value int32, wait time.Duration) {
			t.Helper()
			start := time.Now()
			if got, err := get(); (err != nil) != (value == 0) || err == nil && got != value || time.Since(start) != wait {
				t.Errorf("got %d, %v after %v, want %d after %v", got, err, time.Since(start), value, wait)
			}
		}
		reload := func() (int32, error) { return v.Reload(5 * time.Second) }
		var callers sync.WaitGroup
		for range 9 {
			callers.Go(func() { want(v.Get, 1, time.Second) })
		}
		callers.Wait()
		want(reload, 1, 0)
		time.Sleep(5 * time.Second)
		want(reload, 2, time.Second)
		time.Sleep(2 * time.Minute)
		want(v.Get, 2, 0)
		time.Sleep(2 * time.Second)
		want(v.Get, 3, 0)

		down.Store(true)
		time.Sleep(2 * time.Minute)
		want(reload, 0, time.Second)
		want(v.Get, 3, 0)
		time.Sleep(time.Hour)
		want(v.Get, 0, time.Second)
		want(v.Get, 0, 0)
	})
}
