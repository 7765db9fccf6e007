package upstream

import (
	"context"
	"sync"
	"time"
)

// watchDelay is how late a cancellation may be noticed at the start of a request.
const watchDelay = 25 * time.Millisecond

// watch calls cancel when a request's context ends. Registering with a context is costly compared with
// a quick request, so watch registers only once the request has taken watchDelay.
type watch struct {
	cancel func()
	timer  *time.Timer

	mu      sync.Mutex
	ctx     context.Context // nil between requests
	unwatch func() bool
}

func (w *watch) start(ctx context.Context) {
	w.mu.Lock()
	w.ctx = ctx
	w.mu.Unlock()
	if w.timer == nil {
		w.timer = time.AfterFunc(watchDelay, w.listen)
	} else {
		w.timer.Reset(watchDelay)
	}
}

// listen registers with the current request's context. The timer of one request may fire
// during the next. That does no harm: the next request is then watched a little early.
func (w *watch) listen() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx != nil && w.unwatch == nil {
		w.unwatch = context.AfterFunc(w.ctx, w.cancel)
	}
}

// stop ends the watch for this request. It reports false if cancel has been called, or is about to be.
func (w *watch) stop() bool {
	w.timer.Stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	unwatch := w.unwatch
	w.ctx, w.unwatch = nil, nil
	return unwatch == nil || unwatch()
}
