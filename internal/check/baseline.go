package check

import (
	"maps"
	"slices"
	"time"
)

// baseline is what requests with fresh keys have shown about reading this API's responses.
type baseline struct {
	marks        []string          // paths whose values differ between all runs; identifiers first
	constants    map[string]member // what all runs have in common
	trustsReplay bool              // a first run is not declared a replay
	refuses      bool              // a repeat of finished work is refused, and not answered
	work         time.Duration     // of the quickest run
}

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
		switch m := first.members[path]; {
		case len(values) == 1:
			b.constants[path] = m
		case len(values) < len(runs) || values[""]: // could be the same by chance
		case m.identifies():
			identifiers = append(identifiers, path)
		default:
			others = append(others, path)
		}
	}
	// What changes while every identifier stays belongs to the response, and not to the run.
	changes := func(path string) bool {
		return slices.ContainsFunc(repeats, func(r response) bool { return r.members[path] != first.members[path] })
	}
	if len(identifiers) > 0 && !slices.ContainsFunc(identifiers, changes) {
		others = slices.DeleteFunc(others, changes)
	}
	b.marks = slices.Concat(identifiers, others)
	return b
}

// relation is what a later response says about an earlier one's run.
type relation int

const (
	unclear relation = iota
	sameRun
	newRun
	refusal
)

// compare also returns its evidence, to follow "got".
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
		switch before, after := earlier.members[path].value, later.members[path].value; {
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
		// A refusal under status 200 differs too, but also in what runs have in common.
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

func (b baseline) looksLikeRun(r response) bool {
	for path, constant := range b.constants {
		if r.members[path].value != constant.value {
			return false
		}
	}
	return true
}

// showsRun reports whether a response has all that marks a run.
func (b baseline) showsRun(r response) bool {
	return r.accepted && !slices.ContainsFunc(b.marks, func(path string) bool { return r.members[path].value == "" })
}

func (s *session) quote(m member) string { return s.secrets.printable(m.String()) }
