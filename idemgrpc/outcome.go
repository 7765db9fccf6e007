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
	// ByCode releases on Unauthenticated, PermissionDenied, ResourceExhausted, and Unavailable with a
	// RetryInfo. It leaves Canceled, DeadlineExceeded and any other Unavailable unknown, gives
	// Unknown, Internal, DataLoss and Unimplemented to the failure policy, and stores the rest.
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
	case o == Unknown || errors.Is(err, idem.ErrOutcomeUnknown): // as an error that is idem.Uncertain does
		return idem.WorkInconclusive
	case o == Release:
		return idem.WorkNotRun
	case err == nil:
		return idem.WorkSucceeded
	}
	// The handler may pass on the refusal of an interceptor further in, or of another service.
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
