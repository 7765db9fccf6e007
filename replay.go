package idem

// Receipt names one version of a record: the outcome of one claim.
type Receipt struct {
	ID    ID
	Owner Owner
}

// Replay is a short cut for an adapter that recognises a request which
// [Engine.Begin] has already matched with this receipt. It costs one read and
// checks nothing again. If it reports false, the adapter must call Begin,
// as it must for a result that the store defers.
func (e *Engine) Replay(req *Request, receipt *Receipt) (result []byte, done bool) {
	start := e.startCall()
	record, err := e.records.Get(e.quickTry.Context(), receipt.ID)
	e.endCall("get", start, err)
	done = err == nil && record.State == Done && record.Owner == receipt.Owner
	if v := req.visit; done && v != nil {
		v.Outcome, v.ID, v.Earlier = Replayed, receipt.ID, record
	}
	return record.Result, done
}

// State tells a caller what has become of its own operation, and runs nothing. Of the request only the identity
// and the credentials count. Another caller's record is Absent.
func (e *Engine) State(req *Request) (State, error) {
	id := Identity{e.namespace, req.Strategy, req.Op, req.Scope, req.Key}.ID()
	record, err := e.get(id)
	if err != nil || record.State == Absent {
		return Absent, err
	}
	var stored meta
	if err := stored.parse(record.Meta); err != nil || !stored.belongsTo(req, id) {
		return Absent, err
	}
	info, err := record.Info()
	return info.State, err
}
