package idemgrpc

import (
	"errors"

	"google.golang.org/grpc/status"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc/grpccode"
)

// Outcome is what a response means for its record.
type Outcome int

const (
	// ByCode lets the status code decide. The key is freed on Unauthenticated, PermissionDenied, ResourceExhausted, and
	// Unavailable with a RetryInfo. Canceled, DeadlineExceeded and any other Unavailable leave the record unknown.
	// Unknown, Internal, DataLoss and Unimplemented follow the failure policy. Every other response is stored.
	ByCode Outcome = iota
	// Store keeps the response and replays it.
	Store
	// Release frees the key, because nothing happened.
	Release
	// Unknown passes the response on, and leaves the record unknown.
	Unknown
)

// statusOf returns what gRPC sends for a handler's error, and nil for none.
func statusOf(err error) *status.Status {
	if s, ok := status.FromError(err); ok {
		return s
	}
	return status.FromContextError(err)
}

// of returns how the work of a call has ended, given its error and the status that gRPC sends for it.
func (o Outcome) of(err error, s *status.Status) idem.Outcome {
	switch {
	case o == Unknown || errors.Is(err, idem.ErrOutcomeUnknown): // an error from idem.Uncertain matches too
		return idem.WorkInconclusive
	case o == Release:
		return idem.WorkNotRun
	case err == nil:
		return idem.WorkSucceeded
	}
	// The handler may pass on the refusal of an inner interceptor, or of another service.
	if refusal, refused := AsRefusal(err); refused {
		if outcome, decided := idem.OutcomeOfRefusal(refusal.Code, refusal.Retry); decided {
			return outcome
		}
	}
	if o == Store {
		return idem.WorkSucceeded
	}
	_, advised := retryDelay(s)
	return grpccode.Status{Code: uint32(s.Code()), Message: s.Message(), RetryAdvised: advised}.Outcome()
}
