package check

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestGateOpensForTheLastCallerOrWhenPatienceEnds(t *testing.T) {
	for callers, want := range map[int]time.Duration{3: 3 * time.Second, 2: time.Minute + time.Second} {
		synctest.Test(t, func(t *testing.T) {
			wait, start := gate(3, time.Minute), time.Now()
			var all sync.WaitGroup
			for range callers {
				time.Sleep(time.Second)
				all.Go(func() {
					wait()
					if time.Since(start) != want {
						t.Errorf("one of %d callers passed after %v", callers, time.Since(start))
					}
				})
			}
			all.Wait()
		})
	}
}
