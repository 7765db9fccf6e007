package idemhttp

import (
	"unsafe"

	"github.com/idem/idem/caller"
	"github.com/idem/idem/internal/httpsyntax"
)

// The headers that every protected request is asked for.
const (
	keyLines = iota
	contentTypeLines
	contentEncodingLines

	watchedCount
)

// headerSet collects, in one pass over a request's headers, those that the guard
// watches and those that say who the caller is. It is used with one of the two kinds of offer.
type headerSet struct {
	watched *[watchedCount]string
	found   [watchedCount]bool
	lines   [watchedCount][]string
	caller  caller.Binding
}

// start empties h for a request to this guard.
func (h *headerSet) start(guard *Guard) {
	h.watched, h.found = &guard.watched, [watchedCount]bool{}
	h.caller.Start(&guard.callerRule)
}

// Offer takes a header of the request, with its name in canonical form.
func (h *headerSet) Offer(name string, lines []string) {
	for number, watched := range h.watched {
		if name == watched {
			h.lines[number], h.found[number] = lines, true
		}
	}
	h.caller.AddHeader(name, lines...)
}

// OfferLine is Offer for one line, whose name has any case and whose bytes it does not keep.
func (h *headerSet) OfferLine(name, line []byte) {
	for number, watched := range h.watched {
		if !httpsyntax.IsNamed(borrow(name), watched) {
			continue
		}
		if !h.found[number] {
			h.lines[number] = h.lines[number][:0]
		}
		h.lines[number], h.found[number] = append(h.lines[number], string(line)), true
	}
	h.caller.AddHeader(borrow(name), borrow(line))
}

// borrow shows bytes as a string without copying them, to a function that does not keep the string.
func borrow(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) }

func (h *headerSet) get(number int) []string {
	if !h.found[number] {
		return nil
	}
	return h.lines[number]
}
