// Package settle turns what a protocol makes of a response into what becomes of its record.
package settle

import (
	"context"
	"errors"

	"github.com/idem/idem"
)

// Work is an [idem.Run], or what stands in for one.
type Work interface {
	Context() context.Context
	Interrupted() error
	Retryable() bool
	Complete(result []byte) error
	Fail(result []byte) error
	Release()
	Abandon(cause error) *idem.Error
	Crash(cause error) *idem.Error
	RolledBack() error
}

// Outcome is what a response means for its record.
type Outcome int

// The outcomes. The public packages give users those up to Unknown.
const (
	// Undecided leaves it to the response's status.
	Undecided Outcome = iota
	Store
	Release
	Unknown
	// Failed is a server error, which the failure policy stores or releases.
	Failed
)

// Decided reports whether a user's function has chosen an outcome.
func (o Outcome) Decided() bool { return o > Undecided && o <= Unknown }

var errDoubt = errors.New("its response does not say whether the work happened")

// Apply returns a refusal if the caller must not get the response, which succeeded says is a success.
func Apply(work Work, outcome Outcome, result []byte, succeeded bool) error {
	switch {
	case work.Retryable():
		work.Release()
	case outcome == Store:
		return work.Complete(result)
	case outcome == Failed:
		return work.Fail(result)
	case outcome == Unknown:
		if refusal := work.Abandon(errDoubt); succeeded && refusal.Code == idem.ErrRolledBack { // or else the response is passed on
			return refusal
		}
	case work.Interrupted() != nil: // the response may be an echo of the cancellation, which never frees the key
		return work.Abandon(work.Interrupted())
	default:
		work.Release()
	}
	return nil
}
