package idemhttp

import (
	"bufio"
	"container/list"
	"io"
	"sync"
	"time"

	"github.com/idem/idem/idemhttp/adapter"
)

// takenBody keeps a large replay open until an [adapter.BodyTaker] has read it. The time between two reads counts as waiting for the client.
type takenBody struct {
	replay *largeReplay

	mu         sync.Mutex
	source     io.ReadCloser // nil once it is closed
	wait       *list.Element
	timer      *time.Timer
	disconnect func()
}

// handOver passes the exchange's large replay on to a BodyTaker.
func (x *exchange) handOver(taker adapter.BodyTaker, source io.ReadCloser, size int64) {
	b := &takenBody{replay: x.large, source: source}
	x.large = nil
	b.mu.Lock()
	defer b.mu.Unlock()
	b.disconnect = taker.TakeBody(struct {
		io.Reader
		io.Closer
	}{bufio.NewReaderSize(b, spoolChunk), b}, size)
	b.timer = time.AfterFunc(adapter.SlowClientTime, b.abort)
}

func (b *takenBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.source == nil {
		return 0, adapter.ErrCutOff
	}
	budget := b.replay.budget()
	budget.endWait(b.wait)
	b.wait = budget.startWait(b.cut)
	return b.source.Read(p)
}

func (b *takenBody) cut() error {
	go b.abort() // abort takes the budget's mutex, which the caller holds
	return nil
}

func (b *takenBody) abort() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.source != nil {
		b.disconnect()
		b.end()
	}
}

// Close cannot fail.
func (b *takenBody) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.source != nil {
		b.end()
	}
	return nil
}

func (b *takenBody) end() {
	b.timer.Stop()
	b.replay.budget().endWait(b.wait)
	_ = b.source.Close() // cannot fail
	b.replay.release()
	b.source, b.replay = nil, nil
}
