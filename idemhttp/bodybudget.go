package idemhttp

import (
	"container/list"
	"log/slog"
	"sync"
	"time"

	"github.com/idem/idem/internal/budget"
)

const (
	// A client is slow if it takes longer than stallTime over one chunk of a body.
	stallTime = time.Second
	// maxSpaceWait is how long a request waits for space that other clients hold.
	maxSpaceWait = 3 * time.Second
	// cutPause gives a client that was cut off time to free its space before the next client is cut off.
	cutPause = 5 * time.Millisecond
)

// bodyBudget is the budget of memory or of disk for bodies. When it runs out, the
// slowest of the clients that hold a part of it are cut off.
type bodyBudget struct {
	budget.Budget
	log       *slog.Logger
	fullCause string // what the log gives as the cause of a cut
	cuts      budget.Log

	mu      sync.Mutex
	clients list.List // of awaitedClient, the longest wait first
	lastCut time.Time
}

// cutFunc ends a read or a write that is stuck on its client. It must not block.
type cutFunc func() error

type awaitedClient struct {
	since time.Time
	cut   cutFunc
}

// startWait notes that a holder of this budget waits for its client to send or take one chunk. Until endWait, cut may be called.
func (b *bodyBudget) startWait(cut cutFunc) *list.Element {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.clients.PushBack(awaitedClient{time.Now(), cut})
}

// endWait ends a wait. It does nothing if wait is nil.
func (b *bodyBudget) endWait(wait *list.Element) {
	if wait == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.clients.Remove(wait)
}

// cutSlowest cuts off the client that has been waited for the longest, if it is slow.
// It reports whether clients hold any of the budget, which they may then free soon.
func (b *bodyBudget) cutSlowest() (heldByClients bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	slowest := b.clients.Front()
	if slowest == nil {
		return time.Since(b.lastCut) < stallTime
	}
	client, _ := slowest.Value.(awaitedClient)
	if time.Since(client.since) < stallTime || time.Since(b.lastCut) < cutPause {
		return true
	}
	b.clients.Remove(slowest)
	if err := client.cut(); err == nil { // not every connection can be cut
		b.lastCut = time.Now()
		b.cuts.Warn(b.log, "a slow client was cut off to make room for other requests", b.fullCause)
	}
	return true
}

// takeEvicting calls take until it succeeds, and cuts off slow clients meanwhile. It gives up
// after maxSpaceWait, or at once if running work holds all of the budget.
func (b *bodyBudget) takeEvicting(take func() bool) bool {
	if take() {
		return true
	}
	if !b.cutSlowest() {
		return false
	}
	for since := time.Now(); time.Since(since) < maxSpaceWait; b.cutSlowest() {
		time.Sleep(cutPause)
		if take() {
			return true
		}
	}
	return false
}
