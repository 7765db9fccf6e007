package storekit

import (
	"context"
	"sync"
	"time"
)

// Every starts a goroutine for a store's housekeeping, such as deleting expired records. It calls step at each
// interval, and again at once for as long as step reports that there is more to do. A step that fails
// should just return false: the next interval tries again, and requests report the cause.
//
// The step's context has the values of ctx, and ends only when stop is called. stop waits
// for the goroutine, and may be called more than once.
func Every(ctx context.Context, interval time.Duration, step func(context.Context) (more bool)) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			for more := true; more && ctx.Err() == nil; {
				more = step(ctx)
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
