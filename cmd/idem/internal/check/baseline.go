package check

import (
	"maps"
	"slices"
	"time"
)

// baseline says how to read this API's responses. It is learned from requests with fresh keys, each of which runs the work.
type baseline struct {
	marks        []string          // the paths of members that differ in every run, and so mark a run; ids come first
	constants    map[string]member // the members that are the same in every run, by path
	trustsReplay bool              // the replay header can be believed, because the first response did not have it
	refuses      bool              // the API refuses a repeat of finished work, and does not replay its result
	work         time.Duration     // how long the quickest run took
}

// learn builds the baseline from the first response, the responses to fresh keys (controls), and those to repeats of the first key.
func learn(first response, controls, repeats []response) baseline {
	runs := append([]response{first}, controls...)
	b := baseline{constants: map[string]member{}, trustsReplay: !first.replayed(), refuses: slices.ContainsFunc(repeats, response.refused), work: first.work}
	if slices.ContainsFunc(runs, func(r response) bool { return !r.accepted }) {
		return b
	}
	var identifiers, others []string
	for _, path := range slices.Sorted(maps.Keys(first.members)) {
		values := map[string]bool{}
		for _, run := range runs {
			values[run.members[path].value] = true
			b.work = min(b.work, run.work)
		}
		m := first.members[path]
		switch {
		case len(values) == 1:
			b.constants[path] = m
		case len(values) < len(runs) || values[""]: // two runs could have the same value by chance
		case m.identifies():
			identifiers = append(identifiers, path)
		default:
			others = append(others, path)
		}
	}
	// If a repeat keeps every id, it did not run. A member that changed all the same describes the response, and marks no run.
	changes := func(path string) bool {
		return slices.ContainsFunc(repeats, func(r response) bool { return r.members[path] != first.members[path] })
	}
	if len(identifiers) > 0 && !slices.ContainsFunc(identifiers, changes) {
		others = slices.DeleteFunc(others, changes)
	}
	b.marks = slices.Concat(identifiers, others)
	return b
}

// relation says whether a later response comes from the same run as an earlier response.
type relation int

const (
	unclear relation = iota
	sameRun
	newRun
	refusal
)

// compare returns how the later response relates to the earlier one.
// It also returns the evidence, as text that can follow the word "got" in a sentence.
func (s *session) compare(earlier, later response) (relation, string) {
	switch {
	case later.refused():
		return refusal, later.summary
	case !later.accepted:
		return unclear, later.summary
	}
	var same, changed []string
	sameID := false
	for _, path := range s.baseline.marks {
		before, after := earlier.members[path].value, later.members[path].value
		switch {
		case before == "" || after == "":
		case before == after:
			same, sameID = append(same, path), sameID || later.members[path].identifies()
		default:
			changed = append(changed, path)
		}
	}
	declared := later.replayed() && s.baseline.trustsReplay
	got := later.summary
	if declared {
		got += " (" + later.replayHeader + ")"
	}
	switch {
	case len(changed) > 0:
		before, after := earlier.members[changed[0]], later.members[changed[0]]
		got += " with " + s.quote(after) + " after " + s.quote(before)
		// An error that comes with status 200 also differs from the earlier response.
		// Unlike a new run, it lacks the members that all runs have in common.
		if !declared && !sameID && (after.identifies() || len(same) == 0 && s.baseline.looksLikeRun(later)) {
			return newRun, got
		}
		return unclear, got
	case len(same) > 0:
		return sameRun, got + " with the same " + s.quote(later.members[same[0]])
	case declared:
		return sameRun, got
	case len(s.baseline.marks) > 0:
		return unclear, got + " without " + s.secrets.printable(s.first.members[s.baseline.marks[0]].name)
	}
	return unclear, got + ", and responses to fresh keys do not show a new run either"
}

// looksLikeRun reports whether a response has every member that all runs have in common.
func (b baseline) looksLikeRun(r response) bool {
	for path, constant := range b.constants {
		if r.members[path].value != constant.value {
			return false
		}
	}
	return true
}

// showsRun reports whether a response was accepted and has every member that marks a run.
func (b baseline) showsRun(r response) bool {
	return r.accepted && !slices.ContainsFunc(b.marks, func(path string) bool { return r.members[path].value == "" })
}

func (s *session) quote(m member) string { return s.secrets.printable(m.String()) }
