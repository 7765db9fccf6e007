package idemmq

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/idem/idem"
)

// maxRemembered bounds the failing messages that a consumer knows. One that it forgets starts at the shortest pause again.
const maxRemembered = 10_000

// backoff keeps each failing message's pause, since most brokers do not count deliveries.
type backoff struct {
	shortest, longest time.Duration

	mu     sync.Mutex
	pauses map[idem.ID]time.Duration
}

// next returns the pause after one more failure, which is a quarter shorter at most so that retries spread out.
func (b *backoff) next(req *idem.Request) time.Duration {
	id := idem.Identity{Strategy: req.Strategy, Op: req.Op, Scope: req.Scope, Key: req.Key}.ID()
	b.mu.Lock()
	defer b.mu.Unlock()
	last := b.pauses[id]
	if b.pauses == nil || last == 0 && len(b.pauses) >= maxRemembered {
		b.pauses = map[idem.ID]time.Duration{}
	}
	pause := max(b.shortest, last+min(last, b.longest-last))
	b.pauses[id] = pause
	return max(b.shortest, pause-rand.N(pause/4))
}
