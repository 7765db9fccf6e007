package idemnats

import (
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// progress keeps the server from delivering a message again while it is being handled.
type progress struct {
	mu    sync.Mutex
	timer *time.Timer // nil once stopped
}

func reportProgress(msg jetstream.Msg, every time.Duration) *progress {
	p := &progress{}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(every, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.timer != nil {
			_ = msg.InProgress() // if this fails, the server sends a duplicate, which waits for this delivery
			p.timer.Reset(every)
		}
	})
	return p
}

func (p *progress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
	}
}
