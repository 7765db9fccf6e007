package idemhttp

import (
	"fmt"
	"slices"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/httpsyntax"
)

// Outcome is what a response means for its record.
type Outcome int

const (
	// ByStatus lets the status decide. The key is freed on 401, 403, 408, 425, 429, and 503 with Retry-After.
	// A 502 or 504 leaves the record unknown. Other server errors follow the failure policy, and every
	// other response is stored. Under every strategy but [StrategyKey], any 4xx frees the key.
	// A gRPC, gRPC-Web or streaming Connect call is judged by its own status, as package idemgrpc would judge it.
	ByStatus Outcome = iota
	// Store keeps the response and replays it.
	Store
	// Release frees the key, because nothing happened.
	Release
	// Unknown passes the response on, and leaves the record unknown.
	Unknown
)

// forEngine translates o to the engine's outcome. It reports false for ByStatus, which leaves the decision to the status.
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
// "header:NAME". The codes in release free the key, and those in unknown leave the record unknown.
// For a code that is not listed, the response's status decides.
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
		// A batch has several codes. All must be listed, because any other code may stand for work that happened.
		case len(codes) > 0 && !slices.ContainsFunc(codes, func(code string) bool { return !slices.Contains(release, code) }):
			return Release
		}
		return ByStatus
	}, nil
}
