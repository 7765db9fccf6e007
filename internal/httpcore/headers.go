package httpcore

import "math/bits"

// The headers that every protected request is asked for. The credential headers follow.
const (
	keyLines = iota
	contentTypeLines
	contentEncodingLines

	maxWatched = 16
)

// watchList numbers a few header names, so that an adapter can find them all in
// one pass. For an API's requests that is cheaper than looking each one up.
type watchList struct {
	names    []string
	byLength [64]uint16 // a bit for each name of that length
}

// add returns the name's number, or -1 if the list is full.
func (l *watchList) add(name string) int {
	if len(l.names) == maxWatched {
		return -1
	}
	l.byLength[len(name)%len(l.byLength)] |= 1 << len(l.names)
	l.names = append(l.names, name)
	return len(l.names) - 1
}

// Headers collects the watched headers of one request.
type Headers struct {
	list  *watchList
	found uint16
	lines [maxWatched][]string
}

// OfferLine is Offer for one line, whose name has any case and whose bytes it does not keep.
func (h *Headers) OfferLine(name, line []byte) {
	for alike := h.list.byLength[len(name)%len(h.list.byLength)]; alike != 0; alike &= alike - 1 {
		if number := bits.TrailingZeros16(alike); h.list.names[number] == string(name) || isNamed(string(name), h.list.names[number]) {
			h.lines[number] = append(h.own(number), string(line))
			h.found |= 1 << number
		}
	}
}

// own returns the lines so far, or else room for them. A Headers is used with one of the two kinds of offer.
func (h *Headers) own(number int) []string {
	if lines := h.get(number); lines != nil {
		return lines
	}
	return h.lines[number][:0]
}

// Offer takes a header of the request, with its name in canonical form.
func (h *Headers) Offer(name string, lines []string) {
	for alike := h.list.byLength[len(name)%len(h.list.byLength)]; alike != 0; alike &= alike - 1 {
		if number := bits.TrailingZeros16(alike); h.list.names[number] == name {
			h.lines[number] = lines
			h.found |= 1 << number
		}
	}
}

func (h *Headers) get(number int) []string {
	if h.found&(1<<uint(number)) == 0 {
		return nil
	}
	return h.lines[number]
}
