//go:build unix

package chaos_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// The outcomes of a request, besides the codes of idem's refusals.
const (
	fresh    = "fresh result"
	replayed = "replay"
	declined = "declined" // the application did nothing, and freed the key
	unsure   = "upstream's 502"
	noReply  = "no reply"

	outcomeUnknown = "outcome-unknown"
	inProgress     = "in-progress"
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

// isOperation leaves out the requests that a fault turned away.
func (r request) isOperation() bool {
	return !slices.Contains([]string{noReply, "store-unavailable", "upstream-unavailable", "overloaded", "rolled-back"}, r.outcome)
}

// run is one time that the work was done. A row in SQL has no request, attempt or time.
type run struct {
	content
	request, attempt string
	at               time.Duration
	status           int
	answer           string
}

// story is all that happened to one key.
type story struct {
	key      string
	contents []content // those that clients send under it

	mu       sync.Mutex
	requests []request
	runs     []run
	// storeFailed says that a gateway logged that it could not store the result before it answered.
	storeFailed bool
}

func (s *story) addRequest(r request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, r)
}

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
	return text.String()
}

// history holds the stories of one trial.
type history struct {
	mu      sync.Mutex
	stories []*story
	byKey   map[string]*story
}

func (h *history) begin(key string, contents []content) *story {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byKey == nil {
		h.byKey = map[string]*story{}
	}
	s := &story{key: key, contents: contents}
	h.stories, h.byKey[key] = append(h.stories, s), s
	return s
}

func (h *history) of(key string) *story {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byKey[key]
}

// recent returns the story that began so many before the latest, going round.
func (h *history) recent(back int) *story {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.stories[len(h.stories)-1-back%len(h.stories)]
}
