package idemhttp_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

// reserve runs a step that counts how often it takes effect.
func reserve(r *http.Request, count *int) {
	testkit.Must(idem.Step(r.Context(), "reserve", func(context.Context) (int, error) {
		*count++
		return *count, nil
	}))
}

func TestBusyLockOfAnInnerGuardRepeatsNoStepAndLetsTheRetryThrough(t *testing.T) {
	for _, policy := range []idem.OnFailure{idem.Hold, idem.Rerun} {
		for _, strategy := range []idemhttp.Strategy{idemhttp.StrategyKey, idemhttp.StrategyOff} {
			var reserved int
			var inner http.Handler
			s := newService(t, idemhttp.Options{Policy: idem.Policy{OnFailure: policy}}, func(w http.ResponseWriter, r *http.Request) {
				reserve(r, &reserved)
				inner.ServeHTTP(w, r)
			})
			tea, _ := onTea(t)
			inner = testkit.Must(s.guard.With(func(o *idemhttp.Options) {
				o.Strategy, o.Lock, o.Policy.Wait = strategy, tea, idem.NoWait
			})).Wrap(created)

			held := testkit.Must(tea.Locker.Lock(t.Context(), "tea"))
			s.post().WantRefusal(t, 409, "lock-busy", true)
			s.post().WantRefusal(t, 409, "lock-busy", true)
			s.send("POST", "/pay", "{}", theKey).WantRefusal(t, 422, "key-reused", false)
			testkit.Check(held.Unlock())
			first := s.post().WantFresh(t, 201)
			s.post().WantReplayOf(t, first)
			if reserved != 1 {
				t.Errorf("under %s, with the inner strategy %s, the step ran %d times", policy, strategy, reserved)
			}
		}
	}
}

func TestServerErrorAfterAStepIsUnknownAndListsTheStep(t *testing.T) {
	var reserved int
	s := newService(t, idemhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
		reserve(r, &reserved)
		_, _ = idem.Step(r.Context(), "wire", func(context.Context) (int, error) { return 0, errors.New("the bank is down") })
		answers(500)(w, r)
	})
	s.post().WantFresh(t, 500)
	s.post().WantRefusal(t, 500, "outcome-unknown", false)
	var listed []string
	for record, err := range s.Unfinished(t.Context()) {
		testkit.Check(err)
		for _, step := range testkit.Must(s.Steps(t.Context(), record)) {
			listed = append(listed, step.Name)
		}
	}
	if len(listed) != 1 || listed[0] != "reserve" {
		t.Errorf("the listed steps are %q", listed)
	}
}

func TestOnlyARefusalThatInvitesARetryFreesTheKey(t *testing.T) {
	for name, test := range map[string]struct {
		refusal *idem.Error
		retry   func(*service)
	}{
		"lock-busy":            {idem.RetryLater(idem.ErrLockBusy, "The lock is taken.", nil), func(s *service) { s.post().WantFresh(s, 201) }},
		"in-progress":          {idem.RetryLater(idem.ErrInProgress, "A call is running.", nil), func(s *service) { s.post().WantFresh(s, 201) }},
		"upstream-unavailable": {idem.RetryLater(idem.ErrUpstreamUnavailable, "It was not sent.", nil), func(s *service) { s.post().WantFresh(s, 201) }},
		"outcome-unknown": {&idem.Error{Code: idem.ErrOutcomeUnknown, Retry: true}, func(s *service) {
			s.post().WantRefusal(s, 500, "outcome-unknown", false)
		}},
		"duplicate": {&idem.Error{Code: idem.ErrDuplicate}, func(s *service) { s.post().WantHeader(s, "Idempotent-Replayed", "true") }},
	} {
		t.Run(name, func(t *testing.T) {
			var s *service
			// Even an outcome function that stores everything does not make a result of such a refusal.
			s = newService(t, idemhttp.Options{Outcome: func(idemhttp.Response) idemhttp.Outcome { return idemhttp.Store }}, func(w http.ResponseWriter, r *http.Request) {
				if s.runs.Load() == 1 {
					s.guard.Refuse(w, r, test.refusal)
					return
				}
				created(w, r)
			})
			s.post().WantHeader(t, "Idempotency-Error", name)
			test.retry(s)
		})
	}
}
