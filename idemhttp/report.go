package idemhttp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/httpsyntax"
)

var (
	errShortBody = errors.New("the response was shorter than its Content-Length")
	errUnclear   = errors.New("the response does not say whether the work happened")
)

// Record implements [adapter.Exchange].
func (x *exchange) Record(response adapter.Response) idem.Report {
	x.outer, x.fields = append(x.outer, response.Outer...), append(x.fields, response.Fields...)
	x.recordFields(response.Status, func(string) {})
	if httpsyntax.BodyAllowed(response.Status) {
		x.recordBody(response.Body)
	}
	// An empty 200 may also come from a handler that wrote nothing, so it counts as open-ended.
	return x.reportResponse(nil, response.Status == http.StatusOK && len(response.Body) == 0)
}

// reportResponse returns the report for the recorded response of a handler that has returned.
// openEnded says that the response does not show whether the handler has written all that it meant to.
func (x *exchange) reportResponse(trailers []adapter.Field, openEnded bool) idem.Report {
	if x.missing() > 0 {
		return idem.Report{Outcome: idem.WorkUncertain, Err: errShortBody}
	}
	// A handler that is cancelled ends its body cleanly even if the body is incomplete.
	if openEnded && x.declared < 0 {
		if cause := x.interrupted(); cause != nil {
			return idem.Report{Outcome: idem.WorkUncertain, Err: cause}
		}
	}
	for _, trailer := range trailers {
		if httpsyntax.IsNamed(trailer.Name, ReleaseHeader) {
			x.noteRelease(trailer.Values)
		}
	}
	x.unload = x.load()
	var report idem.Report
	if x.overflow {
		report.Result = encodeNotStored(x.status, x.header())
	} else {
		x.encoded.data = x.markCookies(x.guard.appendTrailers(x.encoded.data, trailers))
		report.Result = x.encoded.data
	}
	report.Outcome, report.Err = x.judge(trailers)
	final := report.Outcome == idem.WorkSucceeded || report.Outcome == idem.WorkFailed
	if final && x.guard.options.Strategy == StrategyWebhook && !x.acknowledged() {
		report.Outcome = idem.WorkNotRun
	}
	return report
}

// judge returns the outcome that the recorded response stands for. It also returns an error if the response is inconclusive and is not a 2xx.
func (x *exchange) judge(trailers []adapter.Field) (idem.Outcome, error) {
	outcome, decided := x.outcomeOfRefusal()
	if !decided && x.guard.options.Outcome != nil {
		outcome, decided = x.guard.options.Outcome(x.response()).forEngine()
	}
	success := x.status/100 == 2
	if !decided {
		outcome, decided = x.rpcOutcome(trailers)
		success = success && !decided
	}
	if !decided {
		outcome = x.outcomeByStatus()
	}
	if outcome == idem.WorkInconclusive && !success {
		return outcome, errUnclear
	}
	return outcome, nil
}

// outcomeOfRefusal judges a response that is one of idem's own refusals. It may come from [Guard.Refuse],
// from an inner guard, or from a service behind a proxy.
func (x *exchange) outcomeOfRefusal() (outcome idem.Outcome, decided bool) {
	code := x.field(ErrorHeader)
	if code == "" {
		return 0, false
	}
	return idem.OutcomeOfRefusal(idem.Code(code), x.field(ShouldRetryHeader) == "true")
}

func (x *exchange) outcomeByStatus() idem.Outcome {
	// Under the other strategies a client cannot pick a new key for a corrected request, so a 4xx frees the old key.
	if x.status/100 == 4 && x.guard.options.Strategy != StrategyKey {
		return idem.WorkNotRun
	}
	switch x.status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return idem.WorkNotRun
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		return idem.WorkInconclusive
	case http.StatusServiceUnavailable:
		if x.field("Retry-After") != "" {
			return idem.WorkNotRun
		}
	}
	if x.status >= http.StatusInternalServerError {
		return idem.WorkFailed
	}
	return idem.WorkSucceeded
}

// reportUnanswered returns the report for a handler that has failed, and has left its answer to outer middleware.
// The handler may have done its work, so this counts as a server error whose response cannot be replayed.
func (x *exchange) reportUnanswered(header http.Header) idem.Report {
	x.guard.warnUnanswered.Do(func() {
		x.guard.log.Warn("a handler's error was answered outside the guard, so its repeats get result-not-stored: put the middleware that renders errors after the guard")
	})
	x.recordHead(0, header)
	if x.guard.options.Strategy == StrategyWebhook {
		return idem.Report{Outcome: idem.WorkNotRun}
	}
	return idem.Report{Outcome: idem.WorkFailed, Result: encodeNotStored(0, nil)}
}

// Crashed implements [adapter.Exchange].
func (x *exchange) Crashed(cause any) idem.Report {
	if err, ok := cause.(error); ok && errors.Is(err, http.ErrAbortHandler) {
		// A reverse proxy panics with this error when its upstream goes silent. The upstream may still be working.
		return idem.Report{Outcome: idem.WorkUncertain, Err: errors.New("the response was lost or cut off"), Final: true}
	}
	x.guard.log.Error("the handler panicked", "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
	return idem.Report{Outcome: idem.WorkCrashed, Err: errors.New("the handler panicked"), Final: true}
}

// field returns the first value of a header of the recorded response.
func (x *exchange) field(name string) string {
	values, _ := valuesOf(x.fields, name)
	return first(values)
}

// response returns a copy of the recorded response, with its body unpacked.
func (x *exchange) response() Response {
	response := Response{Status: x.status, Header: http.Header{}}
	for _, field := range x.fields { // as copies, since an adapter may reuse their text
		for _, value := range field.Values {
			name := strings.Clone(field.Name)
			response.Header[name] = append(response.Header[name], strings.Clone(value))
		}
	}
	if x.overflow {
		return response
	}
	applied := codings(response.Header[contentEncoding])
	if outer, _ := valuesOf(x.outer, contentEncoding); len(outer) > 0 && slices.Equal(outer, response.Header[contentEncoding]) {
		applied = nil // outer middleware has announced a compression that it is yet to apply
	}
	if body, err := decompress(bytes.NewReader(x.recorded()), applied); err == nil {
		defer body.Close()
		if plain, err := io.ReadAll(io.LimitReader(body, maxResponseLimit)); err == nil {
			response.Body = plain
		}
	}
	return response
}
