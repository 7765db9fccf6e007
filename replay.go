package idem

// Receipt names one version of a record: the outcome of one claim.
type Receipt struct {
	ID    ID
	Owner Owner
}

// Replay is a short cut for an adapter that recognises a request which
// [Engine.Begin] has already matched with this receipt. It costs one read and
// checks nothing again. If it reports false, the adapter must call Begin.
func (e *Engine) Replay(receipt *Receipt) (result []byte, done bool) {
	record, err := e.records.Get(e.quickTry.Context(), receipt.ID)
	return record.Result, err == nil && record.State == Done && record.Owner == receipt.Owner
}
