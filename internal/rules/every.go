package rules

import (
	"context"
	"time"
)

// Every paces a store's housekeeping. It calls step at each interval, and again at
// once while it reports more to do, until ctx ends. A step that fails just stops:
// the next interval tries again, and requests report the cause.
func Every(ctx context.Context, interval time.Duration, step func(context.Context) (more bool)) {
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
}
