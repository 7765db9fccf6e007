package idemhttp

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/httpsyntax"
)

// Response is a handler's answer.
type Response struct {
	Status int
	Header http.Header
	// Body reaches Options.Outcome uncompressed, or nil if it is too large to keep.
	Body []byte
}

// Outcome is what a response means for its record.
type Outcome int

const (
	// ByStatus releases on 401, 403, 408, 425, 429, and 503 with Retry-After. It
	// leaves 502 and 504 unknown, gives other server errors to the failure
	// policy, and stores the rest. Under every strategy but key, any 4xx releases.
	// A gRPC, gRPC-Web or streaming Connect call is judged by its own status, as package idemgrpc would judge it.
	ByStatus Outcome = iota
	// Store keeps the response and replays it.
	Store
	// Release frees the key, because nothing happened.
	Release
	// Unknown passes the response on, and leaves the record unknown.
	Unknown
)

// forEngine reports false for ByStatus, which decides nothing.
func (o Outcome) forEngine() (outcome idem.Outcome, decided bool) {
	switch o {
	case Store:
		return idem.WorkSucceeded, true
	case Release:
		return idem.WorkNotRun, true
	case Unknown:
		return idem.WorkInconclusive, true
	}
	return 0, false
}

// OutcomeByCode returns an Options.Outcome for APIs that answer 200 with a code
// of their own. It reads the code from the response, as "json:a.b" or
// "header:NAME". Codes that are not listed go by status.
func OutcomeByCode(from string, release, unknown []string) (func(Response) Outcome, error) {
	source, err := httpsyntax.ParseSource(from)
	if err != nil || source.Kind != "json" && source.Kind != "header" {
		return nil, fmt.Errorf("%q is not a place for an outcome code: write json:PATH or header:NAME", from)
	}
	if i := slices.IndexFunc(release, func(code string) bool { return slices.Contains(unknown, code) }); i >= 0 {
		return nil, fmt.Errorf("the code %q is listed both to release and as unknown", release[i])
	}
	return func(response Response) Outcome {
		codes := response.Header[source.Name]
		if source.Kind == "json" {
			codes = source.Path.Values(fingerprint.Body{Bytes: response.Body})
		}
		switch {
		case slices.ContainsFunc(codes, func(code string) bool { return slices.Contains(unknown, code) }):
			return Unknown
		// With several codes, as for a batch, one that is not listed may stand for work that happened.
		case len(codes) > 0 && !slices.ContainsFunc(codes, func(code string) bool { return !slices.Contains(release, code) }):
			return Release
		}
		return ByStatus
	}, nil
}
