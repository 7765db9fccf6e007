// Package check tells from outside whether an API is idempotent, by sending it
// repeated requests and comparing the responses.
package check

import (
	"context"
	"time"

	"github.com/google/uuid"
)

// Checker probes one URL.
type Checker struct {
	endpoint     endpoint
	caller       request // without a key
	otherCaller  *request
	change       *change
	secrets      secrets
	ignoredNames []string
}

// request is what differs between the requests of a check.
type request struct {
	key     string
	headers headers
	body    []byte
}

func (r request) withKey(key string) request {
	r.key = key
	return r
}

func (r request) withFreshKey() request { return r.withKey(uuid.NewString()) }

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
	s := &session{Checker: c, original: c.caller.withFreshKey()}
	s.first = s.send(ctx, s.original)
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
	*Checker
	original request
	first    response
	baseline baseline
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
