package httpcore

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/settle"
)

// Response and Outcome are those of package idemhttp, which documents them.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// Outcome is what a response means for its record.
type Outcome = settle.Outcome

// The outcomes.
const (
	ByStatus = settle.Undecided
	Store    = settle.Store
	Release  = settle.Release
	Unknown  = settle.Unknown
	failed   = settle.Failed
)

func (x *Exchange) outcome() (outcome Outcome) {
	if judge := x.core.options.Outcome; judge != nil {
		outcome = judge(x.response())
	}
	if !outcome.Decided() {
		outcome = x.outcomeByStatus()
	}
	if x.core.options.Strategy == Webhook && (outcome == Store || outcome == failed) && !x.acknowledged() {
		return Release
	}
	return outcome
}

func (x *Exchange) outcomeByStatus() Outcome {
	// These strategies have no new key to give a corrected request.
	if x.status/100 == 4 && x.core.options.Strategy != Key {
		return Release
	}
	switch x.status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return Release
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		return Unknown
	case http.StatusServiceUnavailable:
		if values, _ := valuesOf(x.Fields, "Retry-After"); first(values) != "" {
			return Release
		}
	}
	if x.status >= http.StatusInternalServerError {
		return failed
	}
	return Store
}

func (x *Exchange) apply(outcome Outcome, result []byte) error {
	if x.released && !x.Run.Retryable() { // which only work with a record can be
		outcome = Release
	}
	return settle.Apply(x.Run, outcome, result, x.status/100 == 2)
}

// response gives the outcome function a body that it can read and keep.
func (x *Exchange) response() Response {
	response := Response{Status: x.status, Header: http.Header{}}
	for _, field := range x.Fields { // as copies, since an adapter may reuse their text
		for _, value := range field.Values {
			name := strings.Clone(field.Name)
			response.Header[name] = append(response.Header[name], strings.Clone(value))
		}
	}
	if x.overflow {
		return response
	}
	applied := codings(response.Header[contentEncoding])
	if outer, _ := valuesOf(x.Outer, contentEncoding); len(outer) > 0 && slices.Equal(outer, response.Header[contentEncoding]) {
		applied = nil // middleware further out has announced what it is yet to do
	}
	if body, err := decompress(bytes.NewReader(x.Recorded()), applied); err == nil {
		defer body.Close()
		if plain, err := io.ReadAll(io.LimitReader(body, maxResponseLimit)); err == nil {
			response.Body = plain
		}
	}
	return response
}

// OutcomeByCode judges a response by a code in its JSON body or in a header.
func OutcomeByCode(from string, release, unknown []string) (func(Response) Outcome, error) {
	source, err := ParseSource(from)
	if err != nil || source.kind != "json" && source.kind != "header" {
		return nil, fmt.Errorf("%q is not a place for an outcome code: write json:PATH or header:NAME", from)
	}
	if i := slices.IndexFunc(release, func(code string) bool { return slices.Contains(unknown, code) }); i >= 0 {
		return nil, fmt.Errorf("the code %q is listed both to release and as unknown", release[i])
	}
	return func(response Response) Outcome {
		codes := response.Header[source.name]
		if source.kind == "json" {
			codes = source.path.Values(fingerprint.Body{Bytes: response.Body})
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
