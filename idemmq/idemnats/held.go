package idemnats

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/idem/idem/idemmq"
)

// heldMsg intercepts a handler's own Ack, Nak and Term, so that they do not reach the server. An ack would come
// before the commit, and the redelivery after a nak would be skipped if the handler returned nil.
type heldMsg struct {
	jetstream.Msg
	failure error
}

func (*heldMsg) Ack() error                         { return nil }
func (*heldMsg) DoubleAck(context.Context) error    { return nil }
func (m *heldMsg) NakWithDelay(time.Duration) error { return m.Nak() }
func (m *heldMsg) TermWithReason(string) error      { return m.Term() }

func (m *heldMsg) Nak() error {
	m.failure = idemmq.ErrNacked
	return nil
}

func (m *heldMsg) Term() error {
	m.failure = idemmq.ErrRejected
	return nil
}
