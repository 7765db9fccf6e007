package idemhttp

import (
	"bufio"
	"container/list"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem/idemhttp/adapter"
)

// client writes a body that holds room, in chunks, so that a client which has stopped reading can be cut off.
type client struct {
	w    http.ResponseWriter
	room *room
	gone bool
}

func (c *client) Write(data []byte) (written int, err error) {
	for chunk := range slices.Chunk(data, spoolChunk) {
		wait := c.room.await(c.cut)
		n, err := c.w.Write(chunk)
		c.room.resume(wait)
		written += n
		if err != nil {
			c.gone = true
			return written, err
		}
	}
	return written, nil
}

func (c *client) cut() error {
	return http.NewResponseController(c.w).SetWriteDeadline(time.Unix(1, 0))
}

// copyFrom returns ErrCutOff if the body cannot be read. A client that has gone is no error: it can ask again.
func (c *client) copyFrom(body io.Reader) error {
	if _, err := io.Copy(c, body); err != nil && !c.gone {
		return adapter.ErrCutOff
	}
	return nil
}

// roomHeld returns the room that a slow client of a first response keeps from others, or nil.
func (x *exchange) roomHeld() *room {
	switch {
	case x.spilled.size > 0 || x.spool.spill.size > 0:
		return &x.guard.disk
	case x.encoded.charged > 0 || x.spool.memory.charged > 0:
		return &x.guard.memory
	}
	return nil
}

// send writes a part of the handler's response. It hides a client that has gone, or was cut off for being slow.
func (x *exchange) send(w http.ResponseWriter, part []byte) {
	if held := x.roomHeld(); held != nil {
		_, _ = (&client{w: w, room: held}).Write(part)
	} else if len(part) > 0 {
		_, _ = w.Write(part)
	}
}

// sendRecorded is send for the body as far as it has been kept.
func (x *exchange) sendRecorded(w http.ResponseWriter) {
	if x.spilled.size > 0 {
		to := &client{w: w, room: &x.guard.disk}
		if err := to.copyFrom(x.spilled.body().Reader()); err != nil {
			_ = to.cut() // the rest must not pass for the whole
			return
		}
	}
	x.send(w, x.recorded())
}

// takenBody keeps a held result until a BodyTaker has read it. Between two reads the server waits for its client.
type takenBody struct {
	held *heldResult

	mu         sync.Mutex
	source     io.ReadCloser // nil once it is closed
	wait       *list.Element
	timer      *time.Timer
	disconnect func()
}

// handOver passes the exchange's held result on to a BodyTaker.
func (x *exchange) handOver(taker adapter.BodyTaker, source io.ReadCloser, size int64) {
	b := &takenBody{held: x.held, source: source}
	x.held = nil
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
	room := b.held.room()
	room.resume(b.wait)
	b.wait = room.await(b.cut)
	return b.source.Read(p)
}

func (b *takenBody) cut() error {
	go b.abort() // which takes the room's lock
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
	b.held.room().resume(b.wait)
	_ = b.source.Close() // cannot fail
	b.held.release()
	b.source, b.held = nil, nil
}
