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
	caller       request // the first caller's request, still without a key
	otherCaller  headers // the second caller's headers, or nil if none were given
	change       *change
	secrets      secrets
	ignoredNames []string
}

// request holds the parts that differ between the requests of a check. The URL and the method are in endpoint.
type request struct {
	key     string
	quoted  bool // the key is sent in quotes, as a string of RFC 8941
	headers headers
	body    []byte
}

func (r request) withFreshKey() request {
	r.key = uuid.NewString()
	return r
}

// Target returns the method, the scheme and the host. It leaves out the rest of the URL, which may hold a credential.
func (c *Checker) Target() string { return c.endpoint.method + " " + c.endpoint.origin() }

// Change says how the changed body differs, or is empty when none will be sent.
func (c *Checker) Change() string {
	if c.change == nil {
		return ""
	}
	return c.secrets.printable(c.change.description)
}

// Run runs every probe, which sends real writes to the API. It returns an error only if ctx ends.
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
		{"repeat", "", s.repeat}, // runs first, because it learns the baseline that the others need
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

// unless returns the name of a flag that a probe needs, or "" if that flag was given.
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

// begin sends the first request. If that gets 400, it tries again with the key in quotes.
// Most APIs take a bare key, but an API that follows the IETF draft strictly requires the quotes.
func (s *session) begin(ctx context.Context) {
	s.original = s.caller.withFreshKey()
	s.first = s.send(ctx, s.original)
	if s.first.status != http.StatusBadRequest {
		return
	}
	quoted := s.original
	quoted.quoted = true
	answer := s.send(ctx, quoted)
	if answer.accepted {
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
