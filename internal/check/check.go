// Package check tells from outside whether an API is idempotent, by sending it
// repeated requests and comparing the responses.
package check

import (
	"context"
	"net/http"
	"time"

	"github.com/google/uuid"
)

// Checker probes one URL.
type Checker struct {
	endpoint     endpoint
	caller       request // without a key
	otherCaller  headers // nil when there is none
	change       *change
	secrets      secrets
	ignoredNames []string
}

// request is what differs between the requests of a check.
type request struct {
	key     string
	quoted  bool // the key is sent as a structured-field string
	headers headers
	body    []byte
}

func (r request) withFreshKey() request {
	r.key = uuid.NewString()
	return r
}

// Target names the method and the host. The rest of the URL may hold a credential.
func (c *Checker) Target() string { return c.endpoint.method + " " + c.endpoint.origin() }

// Change says how the changed body differs, or is empty when none will be sent.
func (c *Checker) Change() string {
	if c.change == nil {
		return ""
	}
	return c.secrets.printable(c.change.description)
}

// Run sends real writes. Its error is the context's.
func (c *Checker) Run(ctx context.Context) (Report, error) {
	report := Report{Target: c.Target()}
	s := &session{Checker: *c}
	s.begin(ctx)
	report.Probed = s.first.accepted
	for _, probe := range []struct {
		name    string
		lacking string
		run     func(context.Context) Result
	}{
		{"repeat", "", s.repeat}, // first, since it learns how to read responses
		{"concurrent", "", s.concurrent},
		{"changed-body", unless(c.change != nil, "--changed-data"), s.changedBody},
		{"hang-up", "", s.hangUp},
		{"other-caller", unless(c.otherCaller != nil, "--other-caller"), s.anotherCaller},
	} {
		var result Result
		switch {
		case probe.lacking != "":
			result = Result{Verdict: Skipped, Evidence: "It needs " + probe.lacking + ".", Remedy: "Run the check again with that flag."}
		case !report.Probed:
			result = notAccepted("The first request", s.first)
		default:
			result = probe.run(ctx)
		}
		if err := ctx.Err(); err != nil {
			return Report{}, err
		}
		result.Probe = probe.name
		report.add(result)
	}
	return report, nil
}

func unless(given bool, flag string) string {
	if given {
		return ""
	}
	return flag
}

// session is one run of the probes.
type session struct {
	Checker
	original request
	first    response
	baseline baseline
}

// begin sends the first request. Most APIs take a bare key, but one that follows the IETF draft strictly wants it quoted.
func (s *session) begin(ctx context.Context) {
	s.original = s.caller.withFreshKey()
	if s.first = s.send(ctx, s.original); s.first.status != http.StatusBadRequest {
		return
	}
	quoted := s.original
	quoted.quoted = true
	if answer := s.send(ctx, quoted); answer.accepted {
		s.original, s.first, s.caller.quoted = quoted, answer, true
	}
}

func (s *session) send(ctx context.Context, r request) response {
	return s.exchange(ctx, r, timing{})
}

func (s *session) exchange(ctx context.Context, r request, when timing) response {
	return s.interpret(s.endpoint.exchange(ctx, r, when), r.key)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
