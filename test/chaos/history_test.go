//go:build unix

package chaos_test

import (
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// The outcomes of a request. The second group are codes of idem's refusals.
const (
	fresh    = "fresh result"
	replayed = "replay"
	declined = "declined" // the application answered 429
	failed   = "error that was not stored"
	unsure   = "upstream's 502"
	noReply  = "no reply"

	outcomeUnknown = "outcome-unknown"
	inProgress     = "in-progress"
	lockBusy       = "lock-busy"
	keyReused      = "key-reused"
	callerMismatch = "caller-mismatch"
)

// content is what must be the same for a request to be a repeat.
type content struct{ caller, body string }

// request is one HTTP request and what its client got.
type request struct {
	content
	id             string
	instance       int
	sent, returned time.Duration
	outcome        string
	status         int
	answer         string // the body, unless it was a refusal
}

func (r request) gotResult() bool { return r.outcome == fresh || r.outcome == replayed }

// isOperation reports whether the request got a definite answer, and was not turned away by a fault.
func (r request) isOperation() bool {
	return !slices.Contains([]string{noReply, "store-unavailable", "upstream-unavailable", "overloaded", "rolled-back"}, r.outcome)
}

func (r request) invitesRetry() bool {
	return !r.isOperation() || slices.Contains([]string{declined, failed, inProgress, lockBusy}, r.outcome)
}

// run is one time that the work was done. A run that was read from a SQL table has only its content, status and answer.
type run struct {
	content
	path, request  string
	attempt, token int64
	// sent is when the client sent the request, and at is when the request reached the upstream.
	sent, at time.Duration
	// takes is the least time that the work went on for.
	takes  time.Duration
	status int
	answer string
}

// protectedUntil returns a time before which the run had certainly neither ended nor timed out. The gateway
// starts the timeout after the client has sent the request, so this holds however slow the machine is.
func (r run) protectedUntil() time.Duration {
	return min(r.at+r.takes, r.sent+runTimeout-clockSlack)
}

// pairs yields every two different runs, in both orders.
func pairs(runs []run) iter.Seq2[run, run] {
	return func(yield func(run, run) bool) {
		for i := range runs {
			for j := range runs {
				if i != j && !yield(runs[i], runs[j]) {
					return
				}
			}
		}
	}
}

// story is all that happened to one key.
type story struct {
	key, path string
	contents  []content // what the clients send under this key

	mu       sync.Mutex
	requests []request
	runs     []run
	steps    stepHistory
	// storeFailed says that a process logged that it went on before the store had taken an outcome.
	storeFailed bool
}

// showsStoredResult reports whether the request's answer proves that the store has that result.
// A replay always does. A first answer does too, unless the store failed just then.
func (s *story) showsStoredResult(r request) bool {
	return r.outcome == replayed || r.outcome == fresh && !s.storeFailed
}

func (s *story) addRequest(r request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, r)
}

// addRun leaves out a run that answers 429, because that status says that nothing was done.
func (s *story) addRun(r run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.status != http.StatusTooManyRequests {
		s.runs = append(s.runs, r)
	}
}

func (s *story) String() string {
	var text strings.Builder
	for _, r := range s.runs {
		fmt.Fprintf(&text, "\trun %+v\n", r)
	}
	for _, r := range s.requests {
		fmt.Fprintf(&text, "\trequest %+v\n", r)
	}
	if s.steps.rows != nil || s.steps.childKeys != nil {
		fmt.Fprintf(&text, "\tsteps %+v\n", s.steps)
	}
	return text.String()
}

// history holds the stories of one trial.
type history struct {
	mu      sync.Mutex
	stories []*story
	byKey   map[string]*story
}

func (h *history) begin(key, path string, contents []content) *story {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byKey == nil {
		h.byKey = map[string]*story{}
	}
	s := &story{key: key, path: path, contents: contents}
	h.stories, h.byKey[key] = append(h.stories, s), s
	return s
}

func (h *history) of(key string) *story {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byKey[key]
}

func (h *history) allRuns() (runs []run) {
	for _, s := range h.stories {
		s.mu.Lock()
		runs = append(runs, s.runs...)
		s.mu.Unlock()
	}
	return runs
}

// recent counts back from the latest story. Past the oldest story it starts again from the latest.
func (h *history) recent(back int) *story {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.stories[len(h.stories)-1-back%len(h.stories)]
}
