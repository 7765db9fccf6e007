// Package rules holds what every [idem.Store] does alike: how it judges the record
// that it finds, how it reports failures, and how it paces its sweeps.
package rules

import (
	"errors"
	"fmt"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/batch"
)

// Found is a record as a store found it. An expired one is Absent.
type Found struct {
	State      idem.State
	Owner      idem.Owner
	LeaseEnded bool
}

// Of describes a record that is not expired.
func Of(r *idem.Record) Found { return Found{r.State, r.Owner, !r.LeaseUntil.After(r.ReadAt)} }

// YieldsTo reports whether a claim that is not barred wins.
func (f Found) YieldsTo(claim *idem.Claim) bool {
	return f.State == idem.Absent || f.State != idem.Done && f.Owner == claim.Replace && f.LeaseEnded
}

// Renews reports whether the owner's lease can be extended.
func (f Found) Renews(owner idem.Owner) bool {
	return f.State == idem.Running && f.Owner == owner && !f.LeaseEnded
}

// Takes reports whether a finish changes the record. If not, the error is the call's answer.
func (f Found) Takes(finish *idem.Finish) (bool, error) {
	switch {
	case f.State == idem.Absent && finish.State == idem.Absent:
		return false, nil
	case f.State == idem.Absent || f.Owner != finish.Owner || f.State == idem.Done && finish.State != idem.Done:
		return false, idem.ErrNotOwner
	}
	return f.State != idem.Done, nil
}

// Bars reports whether a finish bars its owner from claiming.
func Bars(finish *idem.Finish) bool { return finish.State == idem.Absent && finish.Keep > 0 }

// CheckQuery refuses a listing with no limit.
func CheckQuery(query idem.Query) error {
	if query.Limit <= 0 {
		return fmt.Errorf("idem: Query.Limit is %d: it must be positive", query.Limit)
	}
	return nil
}

// ErrBadCursor ends the error of [BadCursor].
var ErrBadCursor = errors.New("is not the Next of a page")

// BadCursor is the error for a Query.After that the store did not make.
func BadCursor(query idem.Query) error {
	return fmt.Errorf("idem: %q %w", query.After, ErrBadCursor)
}

// Unavailable is the error for a call that certainly changed nothing.
func Unavailable(why string, err error) *idem.Error {
	return idem.RetryLater(idem.ErrStoreUnavailable, "The idempotency store is unavailable, and the request was not run: "+why+".", err)
}

// NotSent is the error for a call that a batcher has given up on.
func NotSent(err error) error {
	if errors.Is(err, batch.ErrNotSent) {
		return Unavailable(batch.WhyNotSent(err), err)
	}
	return err
}

// InDoubt keeps an error's text and hides its type. It is for a step that
// failed after an earlier step of the same call may have written.
func InDoubt(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.Error())
}
