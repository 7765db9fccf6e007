package idemgrpc

import (
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/idem/idem"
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
	// failed is a server error, which the failure policy stores or releases.
	failed
)

// statusOf returns what gRPC sends for a handler's error, and nil for none.
func statusOf(err error) *status.Status {
	if s, ok := status.FromError(err); ok {
		return s
	}
	return status.FromContextError(err)
}

func outcomeByCode(s *status.Status) Outcome {
	switch s.Code() {
	case codes.OK, codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.FailedPrecondition, codes.Aborted, codes.OutOfRange:
		return Store
	case codes.Unauthenticated, codes.PermissionDenied:
		return Release
	case codes.ResourceExhausted:
		// So gRPC words it when the reply to a call that the handler made, and that has run, is too large.
		if strings.Contains(s.Message(), "larger than max") {
			return Unknown
		}
		return Release
	case codes.Unavailable:
		// Without that advice it may be a call of the handler's own that lost its reply.
		if _, advised := retryDelay(s); advised {
			return Release
		}
		return Unknown
	case codes.Canceled, codes.DeadlineExceeded:
		return Unknown
	default:
		return failed
	}
}

// settle returns a refusal if the caller must not get the response.
func settle(run *idem.Run, outcome Outcome, code codes.Code, result []byte) error {
	switch {
	case run.Retryable():
		run.Release()
	case outcome == Store:
		return run.Complete(result)
	case outcome == failed:
		return run.Fail(result)
	case run.Interrupted() != nil: // the code may be an echo of the cancellation, which never frees the key
		return run.Abandon(run.Interrupted())
	case outcome == Unknown:
		refusal := run.Abandon(fmt.Errorf("the response, with code %v, does not say whether the work happened", code))
		if code == codes.OK && refusal.Code == idem.ErrRolledBack { // a success that has been undone
			return refusal
		}
	default:
		run.Release()
	}
	return nil
}
