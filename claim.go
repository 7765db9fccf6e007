package idem

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/idem/idem/internal/deadline"
)

// standing is where an operation stood when a new attempt claimed its record.
type standing uint8

const (
	// brandNew is an operation that had no record.
	brandNew standing = iota
	// released is an operation whose earlier attempts are said not to have happened, by an operator or a recover hook.
	released
	// resumable is an operation whose earlier attempts did nothing but their finished steps.
	resumable
	// inDoubt is an operation with an earlier attempt that may have had any effect.
	inDoubt
)

// inheritance is what an attempt takes over from the earlier attempts at its operation.
type inheritance struct {
	standing standing
	attempt  int
	fields   metaFields
	// log has the steps that earlier attempts have finished, or is nil.
	log *stepLog
	// stepped says that the log has a finished step.
	stepped bool
}

// metaBuffers saves an allocation for each claim.
var metaBuffers = sync.Pool{New: func() any { return new([]byte) }}

// claim tries to take the record that a.record describes. It returns a Run if it wins, and otherwise
// leaves the winner's record in a.record. rerun says that the outcome of the earlier attempt is still unknown.
func (a *arrival) claim(rerun bool) (*Run, error) {
	e := a.engine
	if err := e.mayClaim(a.ctx); err != nil {
		return nil, err
	}
	from := inheritance{attempt: 1}
	claim := Claim{Lease: Lease{ID: a.id, Owner: newOwner(e.mark), For: a.policy.Lease, Keep: a.policy.keepUnfinished()}}
	switch {
	case a.record.State != Absent:
		claim.Replace = a.record.Owner
		if err := a.inherit(&from, rerun); err != nil {
			return nil, err
		}
	case a.req.stepOf != nil: // so that the steps inside a step keep their ids, whatever becomes of its record
		from.fields.origin = a.req.stepOf.origin
	}
	buffer, _ := metaBuffers.Get().(*[]byte)
	defer metaBuffers.Put(buffer)
	*buffer = e.appendMeta((*buffer)[:0], a.req, a.id, from.attempt, a.policy.Timeout, &from.fields)
	claim.Meta = *buffer

	if e.ledger != nil {
		return a.claimInTransaction(claim, &from)
	}
	return a.claimLease(claim, &from)
}

// inherit works out what a new attempt takes over from the unfinished record in a.record.
// A finished step belongs to the operation, so every attempt keeps the origin of the first.
func (a *arrival) inherit(from *inheritance, rerun bool) error {
	info, stored, err := a.record.describe()
	if err != nil {
		return err
	}
	from.fields = metaFields{origin: stored.fields.origin, firstLogPage: stored.fields.firstLogPage}
	mayHaveSteps := stored.fields.format1Caller // format 1 has no step log
	if a.req.stepOf == nil {                    // a step shares the log of the work around it
		from.log = newStepLog(a.engine, a.id, from.fields.origin, a.policy)
		from.fields.firstLogPage, err = from.log.takeOver(a.ctx, from.fields.firstLogPage)
		if err != nil {
			return a.engine.storeFailed(err)
		}
		from.stepped = len(from.log.finishedSteps()) > 0
		mayHaveSteps = mayHaveSteps || from.log.hasPages()
	}
	// Only a released record gets here without having matched the request.
	mismatch := stored.match(a.req, a.id)
	sameFingerprint := bytes.Equal(stored.fingerprint, a.req.Fingerprint[:])
	switch {
	case mismatch != nil && from.stepped: // the finished steps still hold the key for their own request
		return mismatch
	case mismatch != nil && sameFingerprint && mayHaveSteps:
		// This may be a stranger, who must not get the steps' results, or a refreshed token, which must not repeat the steps.
		return mismatch
	case mismatch != nil && sameFingerprint:
		// This request's steps would get the ids of another caller's steps, so it starts an operation of its own.
		*from = inheritance{standing: released, attempt: 1}
	case rerun:
		from.standing = inDoubt
	case stored.fields.reopened == reopenedAsFree:
		from.standing = released
	case stored.fields.reopened == reopenedToResume, from.stepped:
		from.standing = resumable
	default:
		from.standing = released
	}
	if from.standing != released || from.stepped {
		from.attempt = info.Attempt + 1
	}
	return nil
}

// adopt gives a new Run what it has inherited. It comes before start, after which other goroutines can see the Run.
func (r *Run) adopt(from *inheritance, owner Owner) {
	r.attempt, r.origin = int32(from.attempt), cmp.Or(from.fields.origin, owner)
	if from.log != nil {
		r.steps.Store(&runSteps{log: from.log})
	}
	if from.stepped {
		r.stepFacts.Store(uint32(stepped))
	}
}

// claimLease sends the claim to the store.
func (a *arrival) claimLease(claim Claim, from *inheritance) (*Run, error) {
	e := a.engine
	sent := e.now()
	mayArrive, err := e.deferringCalls.Retry(a.ctx, deadline.FewTries, isDefinite, func(ctx context.Context) (err error) {
		a.record, err = e.claim(ctx, claim)
		return err
	})
	won := err == nil && a.record.Owner == claim.Owner
	if err == nil && a.record.State == Absent {
		err = errors.New("the store neither took the claim nor returned a record")
	}
	// Work must not start on a lease that is about to end, or it would turn unknown for nothing.
	if won && e.now()-sent >= min(a.policy.Lease*2/3, a.policy.Timeout) {
		err = errors.New("the claim took most of the lease or all of the run timeout")
	}
	if won || mayArrive {
		run := &leasedRun{replaced: from.standing, claimMayArrive: mayArrive}
		run.ctx.values = a.ctx
		run.renewedAt.Store(int64(sent))
		run.adopt(from, claim.Owner)
		e.renewer.expect(claim.For)
		run.start(a, run, claim.Owner, sent)
		if won && err == nil {
			return &run.Run, nil
		}
		// Nothing has run, but the claim may be in the store or still on its way there.
		run.withdraw()
	}
	if err != nil {
		return nil, e.storeFailed(err)
	}
	return nil, nil
}
