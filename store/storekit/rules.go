package storekit

import "github.com/idem/idem"

// Found is what matters about the record that a store has found under an id. Its methods are the rules of [idem.Store].
// For a record that is missing or has expired, State is [idem.Absent].
type Found struct {
	State      idem.State
	Owner      idem.Owner
	LeaseEnded bool
}

// FoundIn describes a record that has not expired. The record's ReadAt must be the store's current time.
func FoundIn(r *idem.Record) Found { return Found{r.State, r.Owner, !r.LeaseUntil.After(r.ReadAt)} }

// YieldsTo reports whether the claim wins the record. A claim whose owner has a tombstone loses in any case.
func (f Found) YieldsTo(claim *idem.Claim) bool {
	return f.State == idem.Absent || f.State != idem.Done && f.Owner == claim.Replace && f.LeaseEnded
}

// Renews reports whether the owner's lease can be extended.
func (f Found) Renews(owner idem.Owner) bool {
	return f.State == idem.Running && f.Owner == owner && !f.LeaseEnded
}

// Takes reports whether the finish changes the record. If it does not, the error is what the store's Finish returns:
// nil for a finish that has already been applied, and otherwise [idem.ErrNotOwner].
func (f Found) Takes(finish *idem.Finish) (bool, error) {
	switch {
	case f.State == idem.Absent && finish.State == idem.Absent:
		return false, nil
	case f.State == idem.Absent || f.Owner != finish.Owner || f.State == idem.Done && finish.State != idem.Done:
		return false, idem.ErrNotOwner
	}
	return f.State != idem.Done, nil
}

// LeavesTombstone reports whether the store must keep a tombstone for the owner of the finish, even if the record does not take it.
func LeavesTombstone(finish *idem.Finish) bool { return finish.State == idem.Absent && finish.Keep > 0 }
