package idemgrpc

import (
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/idem/idem/internal/settle"
)

// Outcome is what a response means for its record.
type Outcome int

const (
	// ByCode releases on Unauthenticated, PermissionDenied, ResourceExhausted, and Unavailable with a
	// RetryInfo. It leaves Canceled, DeadlineExceeded and any other Unavailable unknown, gives
	// Unknown, Internal, DataLoss and Unimplemented to the failure policy, and stores the rest.
	ByCode = Outcome(settle.Undecided)
	// Store keeps the response and replays it.
	Store = Outcome(settle.Store)
	// Release frees the key, because nothing happened.
	Release = Outcome(settle.Release)
	// Unknown passes the response on, and leaves the record unknown.
	Unknown = Outcome(settle.Unknown)
	// failed is a server error, which the failure policy stores or releases.
	failed = Outcome(settle.Failed)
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
