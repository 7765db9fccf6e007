package idemhttp

import (
	"unsafe"

	"github.com/idem/idem/caller"
	"github.com/idem/idem/internal/httpsyntax"
)

// These index the headers that the guard reads from every protected request.
const (
	keyLines = iota
	contentTypeLines
	contentEncodingLines

	watchedCount
)

// headerSet collects, in one pass over a request's headers, the headers that the guard reads and those
// that say who the caller is. An adapter calls either Offer or OfferLine, never both.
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

// OfferLine takes one line of a header, whose name may have any letter case. It does not keep the bytes.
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

// borrow returns bytes as a string without copying them. Pass the string only to a function that does not keep it.
func borrow(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) }

func (h *headerSet) get(number int) []string {
	if !h.found[number] {
		return nil
	}
	return h.lines[number]
}
