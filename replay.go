package idem

import "context"

// Receipt names one version of a record: the outcome of one claim.
type Receipt struct {
	ID    ID
	Owner Owner
}

// Replay is a short cut for an adapter that recognises a request which the engine has
// already matched with this receipt. It costs one read, and checks neither the caller
// nor the fingerprint again. If it reports false, the adapter must call [Engine.Execute].
// It also reports false for a large result that the store defers.
func (e *Engine) Replay(req *Request, receipt *Receipt) (result []byte, done bool) {
	v, ctx := req.observation, context.Background()
	if v != nil {
		ctx = v.ctx
	}
	start := e.startCall()
	record, err := e.records.Get(e.quickCalls.Context(ctx), receipt.ID)
	e.endCall("get", start, err)
	done = err == nil && record.State == Done && record.Owner == receipt.Owner
	if done && v != nil {
		v.Outcome, v.ID, v.Earlier = Replayed, receipt.ID, record
	}
	return record.Result, done
}
