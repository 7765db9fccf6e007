package idemmq

import (
	"sync"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/backoff"
)

// maxRemembered is how many failing messages a consumer remembers. A message that it forgets starts at the shortest pause again.
const maxRemembered = 10_000

// retryDelays counts the failures of each message, because most brokers do not count deliveries.
type retryDelays struct {
	pauses backoff.Exponential

	mu       sync.Mutex
	failures map[idem.ID]int
}

// next counts one more failure of a message, and returns the pause before its next delivery.
func (d *retryDelays) next(req *idem.Request) time.Duration {
	id := idem.Identity{Strategy: req.Strategy, Op: req.Op, Scope: req.Scope, Key: req.Key}.ID()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failures == nil || d.failures[id] == 0 && len(d.failures) >= maxRemembered {
		d.failures = map[idem.ID]int{}
	}
	d.failures[id]++
	return max(d.pauses.First, d.pauses.Pause(d.failures[id])) // jitter must not undercut MinBackoff
}
