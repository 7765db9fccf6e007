package upstream

import (
	"slices"
	"sync"
	"time"
)

// A server that closes an idle connection just as a request arrives leaves that
// request's outcome unknown. So a connection is reused only well before servers
// commonly give up on it, and sooner still after one has been found closed.
const (
	maxIdleTime = 500 * time.Millisecond
	minIdleTime = 2 * time.Millisecond
	cautionTime = time.Minute
)

type pool struct {
	mu     sync.Mutex
	conns  []*conn // the longest idle first
	reaper *time.Timer
	closed bool

	cautiousIdleTime time.Duration
	cautiousUntil    time.Time
}

func (p *pool) idleTime(now time.Time) time.Duration {
	if now.Before(p.cautiousUntil) {
		return p.cautiousIdleTime
	}
	return maxIdleTime
}

// take returns nil if no connection is safe to use.
func (p *pool) take() *conn {
	for {
		p.mu.Lock()
		if len(p.conns) == 0 {
			p.mu.Unlock()
			return nil
		}
		last, now := len(p.conns)-1, time.Now()
		c, limit := p.conns[last], p.idleTime(now)
		p.conns = slices.Delete(p.conns, last, last+1)
		p.mu.Unlock()

		age := now.Sub(c.idleSince)
		switch {
		case age > maxIdleTime:
		case !c.probe.quiet():
			p.mu.Lock()
			p.cautiousIdleTime, p.cautiousUntil = max(min(p.idleTime(now), age/2), minIdleTime), now.Add(cautionTime)
			p.mu.Unlock()
		case age <= limit:
			return c
		}
		c.close()
	}
}

func (p *pool) put(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.conns) == MaxIdle {
		c.close()
		return
	}
	c.idleSince = time.Now()
	if p.conns = append(p.conns, c); p.reaper == nil {
		p.reaper = time.AfterFunc(maxIdleTime, p.reap)
	}
}

func (p *pool) reap() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = slices.DeleteFunc(p.conns, func(c *conn) bool {
		stale := p.closed || time.Since(c.idleSince) >= maxIdleTime
		if stale {
			c.close()
		}
		return stale
	})
	if p.reaper != nil {
		p.reaper.Stop()
	}
	if p.reaper = nil; len(p.conns) > 0 {
		p.reaper = time.AfterFunc(maxIdleTime, p.reap)
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.reap()
}
