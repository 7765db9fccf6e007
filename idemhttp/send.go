package idemhttp

import (
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/idem/idem/idemhttp/adapter"
)

// chunkWriter writes a body that counts against a budget. It writes in chunks, so that a client which has stopped reading can be noticed and cut off.
type chunkWriter struct {
	w      http.ResponseWriter
	budget *bodyBudget
	gone   bool
}

func (c *chunkWriter) Write(data []byte) (written int, err error) {
	for chunk := range slices.Chunk(data, spoolChunk) {
		wait := c.budget.startWait(c.cut)
		n, err := c.w.Write(chunk)
		c.budget.endWait(wait)
		written += n
		if err != nil {
			c.gone = true
			return written, err
		}
	}
	return written, nil
}

func (c *chunkWriter) cut() error {
	return http.NewResponseController(c.w).SetWriteDeadline(time.Unix(1, 0))
}

// copyFrom sends body, and returns ErrCutOff if body cannot be read. A client that has gone is no error, because it can ask again.
func (c *chunkWriter) copyFrom(body io.Reader) error {
	if _, err := io.Copy(c, body); err != nil && !c.gone {
		return adapter.ErrCutOff
	}
	return nil
}

// budgetHeld returns the budget that this request's bodies count against while its response is sent, or nil.
func (x *exchange) budgetHeld() *bodyBudget {
	switch {
	case x.spilled.size > 0 || x.spool.spill.size > 0:
		return &x.guard.disk
	case x.encoded.charged > 0 || x.spool.memory.charged > 0:
		return &x.guard.memory
	}
	return nil
}

// send writes a part of the handler's response. It ignores errors from a client that has gone, or was cut off for being slow.
func (x *exchange) send(w http.ResponseWriter, part []byte) {
	if held := x.budgetHeld(); held != nil {
		_, _ = (&chunkWriter{w: w, budget: held}).Write(part)
	} else if len(part) > 0 {
		_, _ = w.Write(part)
	}
}

// sendRecorded sends the body as far as it has been recorded.
func (x *exchange) sendRecorded(w http.ResponseWriter) {
	if x.spilled.size > 0 {
		to := &chunkWriter{w: w, budget: &x.guard.disk}
		if err := to.copyFrom(x.spilled.body().Reader()); err != nil {
			_ = to.cut() // the client must not take a partial body for the whole
			return
		}
	}
	x.send(w, x.recorded())
}

// limitSlowClient sets a deadline for sending a large response, unless the server has a WriteTimeout.
func limitSlowClient(w http.ResponseWriter, r *http.Request) {
	if server := serverOf(r); server != nil && server.WriteTimeout <= 0 {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(adapter.SlowClientTime)) // not every writer has one
	}
}
