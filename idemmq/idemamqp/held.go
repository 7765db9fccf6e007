package idemamqp

import "github.com/idem/idem/idemmq"

// heldAnswer intercepts a handler's own Ack, Nack and Reject, so that they do not reach the server. An ack
// would come before the commit, and a second answer to one delivery closes the channel.
type heldAnswer struct{ failure error }

func (*heldAnswer) Ack(uint64, bool) error { return nil }

func (h *heldAnswer) Nack(tag uint64, _, requeue bool) error { return h.Reject(tag, requeue) }

func (h *heldAnswer) Reject(_ uint64, requeue bool) error {
	h.failure = idemmq.ErrRejected
	if requeue {
		h.failure = idemmq.ErrNacked
	}
	return nil
}
