// Package grpccode says what a gRPC status means for the record of a call. Package idemgrpc uses it for the calls that
// it intercepts, and package idemhttp for gRPC, gRPC-Web and Connect calls that an HTTP handler serves. It does not import gRPC.
package grpccode

import (
	"strings"

	"github.com/idem/idem"
)

// Status is the part of a gRPC status that decides about the record.
type Status struct {
	// Code is the status code's number, such as 14 for Unavailable.
	Code    uint32
	Message string
	// RetryAdvised says that the details include a google.rpc.RetryInfo.
	RetryAdvised bool
}

// names are the names of the status codes as Connect writes them. The index is the code's number.
var names = [...]string{
	"ok", "canceled", "unknown", "invalid_argument", "deadline_exceeded", "not_found", "already_exists", "permission_denied",
	"resource_exhausted", "failed_precondition", "aborted", "out_of_range", "unimplemented", "internal", "unavailable",
	"data_loss", "unauthenticated",
}

// Parse returns the number of a code that is given by its name, such as "not_found". For any other text it returns that of Unknown.
func Parse(name string) uint32 {
	for code, known := range names {
		if name == known {
			return uint32(code)
		}
	}
	return Parse("unknown")
}

// Outcome says how the work of a call with this status has ended.
func (s Status) Outcome() idem.Outcome {
	if s.Code >= uint32(len(names)) {
		return idem.WorkFailed
	}
	switch names[s.Code] {
	case "ok", "invalid_argument", "not_found", "already_exists", "failed_precondition", "aborted", "out_of_range":
		return idem.WorkSucceeded
	case "unauthenticated", "permission_denied":
		return idem.WorkNotRun
	case "resource_exhausted":
		// gRPC uses these words when the handler has made a call of its own, which has run, and its reply is too large.
		if strings.Contains(s.Message, "larger than max") {
			return idem.WorkInconclusive
		}
		return idem.WorkNotRun
	case "unavailable":
		// Without advice to retry, the status may come from a call of the handler's own that has lost its reply.
		if s.RetryAdvised {
			return idem.WorkNotRun
		}
		return idem.WorkInconclusive
	case "canceled", "deadline_exceeded":
		return idem.WorkInconclusive
	}
	return idem.WorkFailed
}
