package check

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	duplicates = 8
	bursts     = 3 // a narrow race is not hit every time

	remedyRepeat = "Store each response under its key and answer repeats from there, or put `idem serve` in front. " +
		"Name another key header with --key-header, and a member that changes on every response with --ignore."
	remedyRace    = "Claim the key in one atomic step before the work, such as an insert under a unique index, and let duplicates wait or refuse them with 409."
	remedyChanged = "Store a fingerprint of the request with its key, and refuse another request with 422. If the API ignores this change, give one that matters with --changed-data."
	remedyLeak    = "Look keys up by caller and key together, after authentication. If both credentials are of one account, use another account's."
	remedyUnclear = "Count the effects in the API's own data, or check an endpoint whose response holds a new id for each run. " +
		"Name a member that changes on every response with --ignore."
)

func pass(evidence string) Result { return Result{Verdict: Pass, Evidence: evidence + "."} }

func fail(evidence, remedy string) Result {
	return Result{Verdict: Fail, Evidence: evidence + ".", Remedy: remedy}
}

func cannotTell(evidence, remedy string) Result {
	return Result{Verdict: CannotTell, Evidence: evidence + ".", Remedy: remedy}
}

func notAccepted(subject string, r response) Result {
	remedy := "Give a request that the API accepts many times over, with --data, -H and --method."
	switch {
	case r.status == 0:
		remedy = "Check the URL, and that the API is up. No proxy is used."
	case r.status/100 == 3:
		remedy = "Give the URL that the redirect leads to, if you mean to write there."
	case r.status == http.StatusTooManyRequests || r.status >= http.StatusInternalServerError:
		remedy = "Run the check again when the API is healthy and its rate limit allows."
	}
	return cannotTell(subject+" got "+r.summary, remedy)
}

// repeat is the probe that sends the first request twice more. It also learns the baseline.
func (s *session) repeat(ctx context.Context) Result {
	repeats := []response{s.send(ctx, s.original), s.send(ctx, s.original)}
	// The controls go after the repeats. If a repeat is refused and a control is then accepted, the key was the cause.
	controls := []response{s.send(ctx, s.caller.withFreshKey()), s.send(ctx, s.caller.withFreshKey())}
	s.baseline = learn(s.first, controls, repeats)

	var results []Result
	for _, again := range repeats {
		found, got := s.compare(s.first, again)
		evidence := "A repeat got " + got
		rejected := slices.IndexFunc(controls, func(r response) bool { return !r.accepted })
		switch {
		case found == newRun:
			results = append(results, fail(evidence+", so it ran again", remedyRepeat))
		case found == sameRun:
			results = append(results, pass(evidence))
		case rejected >= 0:
			results = append(results, notAccepted("The same request with a fresh key", controls[rejected]))
		case found == refusal:
			results = append(results, pass(evidence+", while a fresh key was accepted"))
		default:
			results = append(results, cannotTell(evidence, remedyUnclear))
		}
	}
	return worst(results)
}

// concurrent is the probe that sends several duplicates at the same moment.
func (s *session) concurrent(ctx context.Context) Result {
	var result Result
	for range bursts {
		result = s.judgeBurst(s.burst(ctx))
		if result.Verdict != Pass {
			break
		}
	}
	return result
}

func (s *session) burst(ctx context.Context) []response {
	r := s.caller.withFreshKey()
	responses := make([]response, duplicates)
	together := timing{beforeLastByte: gate(duplicates, min(time.Second, s.endpoint.timeout/4))}
	var done sync.WaitGroup
	for i := range responses {
		done.Go(func() { responses[i] = s.exchange(ctx, r, together) })
	}
	done.Wait()
	return responses
}

// gate returns a function that blocks until all callers have called it, or until one has waited for patience.
// The limit is for a server that takes one connection at a time: there the last caller connects only after the first has finished.
func gate(callers int32, patience time.Duration) func() {
	var arrived atomic.Int32
	opened := make(chan struct{})
	open := sync.OnceFunc(func() { close(opened) })
	return func() {
		if arrived.Add(1) == callers {
			open()
		}
		select {
		case <-opened:
		case <-time.After(patience):
			open()
		}
	}
}

func (s *session) judgeBurst(responses []response) Result {
	subject := fmt.Sprintf("Of %d duplicates sent at once, ", duplicates)
	winner := slices.IndexFunc(responses, func(r response) bool { return s.baseline.showsRun(r) && !r.replayed() })
	if winner < 0 {
		winner = slices.IndexFunc(responses, s.baseline.showsRun)
	}
	if winner < 0 {
		return notAccepted(subject+"none showed a run, and the first", responses[0])
	}
	var results []Result
	counts := map[relation]int{}
	for i, other := range responses {
		if i == winner {
			continue
		}
		found, got := s.compare(responses[winner], other)
		counts[found]++
		switch found {
		case newRun:
			results = append(results, fail(subject+"more than one ran: one got "+got, remedyRace))
		case unclear:
			results = append(results, cannotTell(subject+"one got "+got, remedyUnclear))
		}
	}
	return worst(append(results, pass(fmt.Sprintf("%sone ran, %d got its result and %d were refused", subject, counts[sameRun], counts[refusal]))))
}

// changedBody is the probe that sends the first key with a different body.
func (s *session) changedBody(ctx context.Context) Result {
	changed := s.original
	changed.body = s.change.body
	subject := "The same key and " + s.Change()
	found, got := s.compare(s.first, s.send(ctx, changed))
	evidence := subject + " got " + got
	switch found {
	case sameRun:
		return fail(evidence+", the result of another request", remedyChanged)
	case newRun:
		return fail(evidence+", so one key ran twice", remedyChanged)
	case refusal:
		return s.confirmRefusal(ctx, changed, evidence, "Give another valid body with --changed-data.")
	}
	return cannotTell(evidence, remedyUnclear)
}

// anotherCaller is the probe that sends the first key with a second caller's credential.
func (s *session) anotherCaller(ctx context.Context) Result {
	borrowed := s.original
	borrowed.headers = s.otherCaller
	answer := s.send(ctx, borrowed)
	found, got := s.compare(s.first, answer)
	evidence := "Another caller with the same key got " + got
	switch {
	case found == sameRun:
		return fail(evidence+", the first caller's result", remedyLeak)
	case found == newRun:
		return pass(evidence + ", a result of its own")
	case found == refusal || slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, answer.status):
		return s.confirmRefusal(ctx, borrowed, evidence, "Give --other-caller a credential that may send this request.")
	}
	return cannotTell(evidence, remedyUnclear)
}

// confirmRefusal sends a refused request again with a fresh key.
// The probe passes only if that is accepted, which shows that the used key caused the refusal.
func (s *session) confirmRefusal(ctx context.Context, refused request, evidence, remedy string) Result {
	control := s.send(ctx, refused.withFreshKey())
	if !control.accepted {
		return cannotTell(evidence+", but a fresh key got "+control.summary, remedy)
	}
	return pass(evidence + ", while a fresh key was accepted")
}
