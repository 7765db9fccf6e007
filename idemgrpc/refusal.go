package idemgrpc

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/idem/idem"
)

// ErrorDomain is the domain of a refusal's ErrorInfo.
const ErrorDomain = "idem"

// pushbackMetadata tells a client with a retry policy how long to wait, or with -1 to stop.
const pushbackMetadata = "grpc-retry-pushback-ms"

// AsRefusal returns the refusal in a call's error, if the error is idem's own and not the application's.
func AsRefusal(err error) (*idem.Error, bool) {
	s := status.Convert(err)
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == ErrorDomain {
			refusal := &idem.Error{Code: idem.Code(info.GetMetadata()["code"]), Detail: s.Message()}
			refusal.RetryAfter, refusal.Retry = retryDelay(s)
			return refusal, true
		}
	}
	return nil, false
}

func retryDelay(s *status.Status) (delay time.Duration, advised bool) {
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration(), true
		}
	}
	return 0, false
}

// refuse returns the status for a refusal, and sets its trailer. It sets no header, since clients retry only an answer that has none.
func (c *call) refuse(ctx context.Context, err error) error {
	refusal, ok := errors.AsType[*idem.Error](err)
	if !ok { // the caller's context ended while it waited, or the call cannot be protected
		return statusOf(err).Err()
	}
	c.refusal = refusal.Code
	pushback := int64(-1)
	if refusal.Retry {
		pushback = refusal.RetryAfter.Milliseconds()
	}
	sendMetadata(ctx, nil, metadata.Pairs(ErrorMetadata, string(refusal.Code), pushbackMetadata, strconv.FormatInt(pushback, 10)))
	return refusalStatus(refusal).Err()
}

// refusalStatus returns the gRPC status of a refusal. It leaves out the underlying error, which is for logs.
func refusalStatus(refusal *idem.Error) *status.Status {
	info := &errdetails.ErrorInfo{
		Domain: ErrorDomain, Reason: strings.ToUpper(strings.ReplaceAll(string(refusal.Code), "-", "_")),
		Metadata: map[string]string{"code": string(refusal.Code)},
	}
	if done, ok := errors.AsType[notStored](refusal.Err); ok {
		info.Metadata["first_code"] = done.code.String()
	}
	details := []protoadapt.MessageV1{info}
	if refusal.Retry {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(refusal.RetryAfter)})
	}
	s, _ := status.New(refusalCode(refusal), refusal.Detail).WithDetails(details...) // the code is never OK
	return s
}

func refusalCode(refusal *idem.Error) codes.Code {
	switch refusal.Code {
	case idem.ErrKeyMissing, idem.ErrKeyInvalid, idem.ErrScopeMissing, idem.ErrKeyReused:
		return codes.InvalidArgument
	case idem.ErrCallerMismatch, idem.ErrResultNotStored:
		return codes.FailedPrecondition
	case idem.ErrInProgress, idem.ErrLockBusy:
		return codes.Aborted
	case idem.ErrStoreUnavailable, idem.ErrOverloaded, idem.ErrRolledBack:
		return codes.Unavailable
	case idem.ErrOutcomeUnknown:
		if errors.Is(refusal.Err, idem.ErrRunTimeout) {
			return codes.DeadlineExceeded
		}
		return codes.Unknown
	default:
		return codes.Internal
	}
}
