package idem

import "bytes"

// decision is what happens next to a request that has met a record.
type decision uint8

const (
	// claimKey runs the work, because the key is free or the operation may be resumed.
	claimKey decision = iota
	// replayResult gives the stored result.
	replayResult
	// waitForWork waits until the running work has ended, and then decides again.
	waitForWork
	// askRecoverHook asks what became of the work behind an unknown record.
	askRecoverHook
	// rerunWork takes an unknown record over, under Rerun.
	rerunWork
)

// decide says what happens to a request that meets this record. An error is a refusal.
// It only reads its arguments, so it can also tell what would happen.
func decide(record *Record, req *Request, id ID, onFailure OnFailure) (decision, error) {
	if record.State == Absent {
		return decideOnFreeKey(req)
	}
	var stored meta
	if err := stored.parse(record.Meta); err != nil {
		return 0, err
	}
	// A released record is no longer bound to its request.
	if record.State == Done || stored.fields.reopened != reopenedAsFree {
		if err := stored.match(req, id); err != nil {
			return 0, err
		}
	}
	if record.State == Done {
		return replayResult, nil
	}
	info, err := record.Info()
	switch {
	case err != nil:
		return 0, err
	case info.State == Absent:
		return decideOnFreeKey(req)
	case info.State == Running:
		return waitForWork, nil
	case stored.fields.reopened == reopenedToResume:
		return claimKey, nil
	case info.StoppedBy.After(record.ReadAt):
		return 0, errOutcomeUnknown(nil, onFailure == Rerun, info.StoppedBy.Sub(record.ReadAt))
	case req.Recover != nil:
		return askRecoverHook, nil
	}
	return decideOnUnknown(onFailure)
}

func decideOnFreeKey(req *Request) (decision, error) {
	if req.IfNew != nil {
		return 0, req.IfNew
	}
	return claimKey, nil
}

// decideOnUnknown is for a record whose work has stopped, when nobody can say what became of the work.
func decideOnUnknown(onFailure OnFailure) (decision, error) {
	if onFailure == Rerun {
		return rerunWork, nil
	}
	return 0, errOutcomeUnknown(nil, false, 0)
}

// match refuses a request that is not a repeat of the stored one. The caller
// is checked first, so that a stranger learns nothing about the request.
func (m *meta) match(req *Request, id ID) error {
	switch {
	case !m.belongsTo(req, id):
		return errCallerMismatch()
	case !m.asksTheSameAs(req):
		return errKeyReused()
	}
	return nil
}

func (m *meta) asksTheSameAs(req *Request) bool {
	sameVariant := m.fields.format1Caller || m.fields.variant == hashVariant(req)
	return sameVariant && bytes.Equal(m.fingerprint, req.Fingerprint[:])
}
