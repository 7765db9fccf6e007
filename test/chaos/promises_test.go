//go:build unix

package chaos_test

import (
	"maps"
	"net/http"
	"slices"
)

// promise is something that idem guarantees. Its function says how a story breaks the promise, or returns "".
type promise struct {
	name   string
	broken func(*story) string
}

var (
	oneRun      = promise{"one run", ranTwice}
	oneAnswer   = promise{"one answer", answeredOtherwise}
	noGuess     = promise{"no guess", guessed}
	noMixUp     = promise{"no mix-up", mixedUp}
	exactlyOnce = promise{"exactly once in SQL", notExactlyOnce}
)

func ranTwice(s *story) string {
	if len(s.runs) > 1 {
		return "the work ran more than once"
	}
	return ""
}

func answeredOtherwise(s *story) string {
	for _, first := range s.requests {
		if !first.gotResult() {
			continue
		}
		if how := contradicts(s, first, request.gotResult); how != "" {
			return how
		}
	}
	return ""
}

// contradicts says how the story's other requests disagree with the result that first got, or returns "".
// Only the results of the requests that counts accepts are compared.
func contradicts(s *story, first request, counts func(request) bool) string {
	for _, other := range s.requests {
		isRetry := other.sent > first.returned && other.content == first.content
		switch {
		case counts(other) && (other.answer != first.answer || other.status != first.status):
			return "two requests got different results"
		case other.id != first.id && other.outcome == fresh && first.outcome == fresh:
			return "a replay was not marked as one"
		case s.showsStoredResult(first) && isRetry && other.isOperation() && !other.gotResult():
			return "after a caller had seen the result, a retry got " + other.outcome
		}
	}
	return ""
}

func guessed(s *story) string {
	for i, run := range s.runs {
		if run.attempt != 1 {
			return "a record was taken over under hold"
		}
		if i > 0 && !slices.ContainsFunc(s.requests, func(r request) bool { return r.gotResult() && r.returned < run.at }) {
			return "work of unknown outcome was repeated"
		}
		for _, r := range s.requests {
			if r.id == run.request && !slices.Contains([]string{fresh, unsure, noReply, outcomeUnknown}, r.outcome) {
				return "the request that ran was told " + r.outcome
			}
			if r.outcome == replayed && r.status == http.StatusBadGateway {
				return "an upstream's 502 was taken for a result"
			}
		}
	}
	return ""
}

func mixedUp(s *story) string {
	for _, r := range s.requests {
		own := func(run run) bool {
			return run.answer == r.answer && run.status == r.status && run.content == r.content
		}
		otherCaller := func(c content) bool { return c.caller != r.caller }
		otherBody := func(c content) bool { return c.body != r.body }
		switch {
		case (r.gotResult() || r.outcome == unsure) && !slices.ContainsFunc(s.runs, own):
			return "a request got an answer that was not made for its key, caller and body"
		case r.outcome == callerMismatch && !slices.ContainsFunc(s.contents, otherCaller), r.outcome == keyReused && !slices.ContainsFunc(s.contents, otherBody):
			return "a request with no rival got " + r.outcome
		}
	}
	return ""
}

// notExactlyOnce judges a story that has settled. The story's runs are the rows that were committed.
func notExactlyOnce(s *story) string {
	if len(s.runs) != 1 {
		return "the work was not committed exactly once"
	}
	for _, r := range s.requests {
		if r.outcome == outcomeUnknown {
			return "a transaction's outcome was unknown"
		}
		if r.gotResult() && r.answer != s.runs[0].answer {
			return "a result was given out whose work was not committed"
		}
	}
	return ""
}

// breach says for how many keys a promise was broken, and gives one example.
type breach struct {
	keys    int
	how     string
	example *story
}

// verdict has a breach for each promise that was broken, by the name of the promise.
type verdict map[string]breach

func (h *history) judge(promises ...promise) verdict {
	found := verdict{}
	for _, s := range h.stories {
		s.mu.Lock()
		for _, p := range promises {
			if how := p.broken(s); how != "" {
				found[p.name] = breach{found[p.name].keys + 1, how, s}
			}
		}
		s.mu.Unlock()
	}
	return found
}

func (t *trial) wantKept(found verdict) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(found)) {
		b := found[name]
		t.Errorf("%q was broken for %d keys. For %s, %s:\n%v", name, b.keys, b.example.key, b.how, b.example)
	}
}
