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
	// roomTime is how long a request waits for room that other clients hold.
	roomTime = 3 * time.Second
	// cutPause lets a client that was cut off give its room back before the next one is cut off.
	cutPause = 5 * time.Millisecond
)

// room is the budget of memory or of disk for bodies. When it runs out, the
// slowest of the clients that hold some of it are cut off.
type room struct {
	budget.Budget
	log  *slog.Logger
	full string // what the log gives as the cause of a cut
	cuts budget.Log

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

// await notes that a holder of this room waits for its client to move one chunk. Until resume, cut may be called.
func (r *room) await(cut cutFunc) *list.Element {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.clients.PushBack(awaitedClient{time.Now(), cut})
}

// resume ends a wait. It takes nil for none.
func (r *room) resume(wait *list.Element) {
	if wait == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clients.Remove(wait)
}

// cutSlowest cuts off the client that has been waited for the longest, if it is slow.
// It reports whether clients hold any of the room, which they may then give back soon.
func (r *room) cutSlowest() (heldByClients bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	slowest := r.clients.Front()
	if slowest == nil {
		return time.Since(r.lastCut) < stallTime
	}
	client, _ := slowest.Value.(awaitedClient)
	if time.Since(client.since) < stallTime || time.Since(r.lastCut) < cutPause {
		return true
	}
	r.clients.Remove(slowest)
	if err := client.cut(); err == nil { // not every connection can be cut
		r.lastCut = time.Now()
		r.cuts.Warn(r.log, "a slow client was cut off to make room for other requests", r.full)
	}
	return true
}

// makeRoom calls take until it succeeds, and cuts off slow clients meanwhile. It gives up
// after roomTime, or at once if the room is all held by running work.
func (r *room) makeRoom(take func() bool) bool {
	if take() {
		return true
	}
	if !r.cutSlowest() {
		return false
	}
	for since := time.Now(); time.Since(since) < roomTime; r.cutSlowest() {
		time.Sleep(cutPause)
		if take() {
			return true
		}
	}
	return false
}
