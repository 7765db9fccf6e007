package upstream

import (
	"slices"
	"sync"
	"time"
)

// If a server closes an idle connection just as a request arrives, that request's outcome is unknown. So a connection
// is reused only within maxIdleTime, which is well below the idle timeout of common servers. When an idle connection is
// found closed even sooner, the limit drops to half of that connection's idle time, and stays there for cautionTime.
const (
	maxIdleTime = 500 * time.Millisecond
	minIdleTime = 2 * time.Millisecond
	cautionTime = time.Minute
)

// pool holds the idle connections.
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

// take removes and returns the connection that was used last, or nil if no idle connection is safe to use.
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
		if age > maxIdleTime {
			c.close()
			continue
		}
		stillIdle := c.probe.quiet()
		if stillIdle && age <= limit {
			return c
		}
		if !stillIdle {
			p.shortenIdleTime(now, age)
		}
		c.close()
	}
}

// shortenIdleTime is called when the server has closed a connection that was idle for age.
func (p *pool) shortenIdleTime(now time.Time, age time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cautiousIdleTime = max(min(p.idleTime(now), age/2), minIdleTime)
	p.cautiousUntil = now.Add(cautionTime)
}

func (p *pool) put(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.conns) == MaxIdle {
		c.close()
		return
	}
	c.idleSince = time.Now()
	p.conns = append(p.conns, c)
	if p.reaper == nil {
		p.reaper = time.AfterFunc(maxIdleTime, p.reap)
	}
}

// reap closes the connections that have been idle for too long. It runs again later if any are left.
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
	p.reaper = nil
	if len(p.conns) > 0 {
		p.reaper = time.AfterFunc(maxIdleTime, p.reap)
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.reap()
}
