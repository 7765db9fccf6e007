package fingerprint

import (
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"slices"
	"sync"
)

const (
	// A value whose canonical form is longer than maxInline is replaced by its hash.
	// That keeps the work linear however deep the nesting, and the memory small
	// however long the value. Both constants are part of the stored format.
	maxInline    = 512
	hashedMarker = 0xFE

	// These limit what is kept in memory for sorting.
	maxOpenBytes   = 3 << 20
	maxOpenMembers = 1 << 17
	maxDepth       = 1000

	spillSize  = 2 << 10
	windowSize = 32 << 10
)

// scanner reads a body, from memory or through a window on its file, and
// builds the canonical form in out.
type scanner struct {
	in     []byte
	pos    int
	source io.Reader // nil once in holds all that is left
	broken bool      // source failed

	out     []byte
	members []member // of every object or form that is still open
	picked  []picked
	// skimming is set when only values are picked, and no fingerprint is made. The scanner then accepts text that has no safe canonical form.
	skimming bool

	window   []byte
	sorted   []byte
	unsorted [maxInline + 32]byte
	hashes   []hash.Hash
}

// member is the span of out that holds one name and its value.
type member struct {
	key        uint64 // JSON: the sortKey of the name. Forms: the lengths of the family and of the name.
	start, end uint32
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

func newScanner() *scanner {
	s, _ := scanners.Get().(*scanner)
	s.out = s.out[:0]
	return s
}

func (s *scanner) release() {
	s.in, s.source, s.picked, s.skimming = nil, nil, nil, false
	scanners.Put(s)
}

func (s *scanner) open(body Body) {
	s.in, s.pos, s.source, s.broken, s.members = body.Bytes, 0, nil, false, s.members[:0]
	if body.File != nil {
		s.in, s.source = nil, body.Reader()
	}
}

func (s *scanner) buffer() []byte {
	if s.window == nil {
		s.window = make([]byte, windowSize)
	}
	return s.window
}

// fill reads more of the file into the window, and keeps the unread bytes. It reports whether it got any more.
func (s *scanner) fill() bool {
	if s.source == nil {
		return false
	}
	kept := copy(s.buffer(), s.in[s.pos:])
	n, err := io.ReadFull(s.source, s.window[kept:])
	if err != nil {
		s.source, s.broken = nil, !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF)
	}
	s.in, s.pos = s.window[:kept+n], 0
	return n > 0
}

// ahead returns the unread input, which is at least n bytes unless the body ends.
func (s *scanner) ahead(n int) []byte {
	if len(s.in)-s.pos < n {
		s.fill()
	}
	return s.in[s.pos:]
}

func (s *scanner) atEnd() bool { return len(s.ahead(1)) == 0 && !s.broken }

func (s *scanner) large() bool { return len(s.out) > 64<<10 || len(s.members) > 4<<10 }

// withinLimits reports whether the open members fit the limits. Once the buffers are large, it grows them to
// the limits in one step, because growing them bit by bit would leave several times as much garbage.
func (s *scanner) withinLimits() bool {
	if len(s.members) >= maxOpenMembers || len(s.out) > maxOpenBytes {
		return false
	}
	if len(s.members) > 4<<10 {
		s.members = slices.Grow(s.members, maxOpenMembers-len(s.members))
	}
	if len(s.out) > 64<<10 && cap(s.out) < maxOpenBytes {
		s.out = slices.Grow(s.out, maxOpenBytes+4*windowSize-len(s.out))
	}
	return true
}

// span is a value that is being written to out. The earlier part of a long value has been moved into hash.
type span struct {
	start int
	hash  hash.Hash
}

func (s *scanner) spill(v *span) {
	if len(s.out)-v.start > spillSize {
		s.flush(v)
	}
}

func (s *scanner) flush(v *span) {
	if v.hash == nil {
		v.hash = s.takeHash()
	}
	v.hash.Write(s.out[v.start:])
	s.out = s.out[:v.start]
}

// seal ends a value, and replaces a long one with its hash.
func (s *scanner) seal(v *span) {
	if v.hash != nil || len(s.out)-v.start > maxInline {
		s.collapse(v)
	}
}

func (s *scanner) collapse(v *span) {
	s.flush(v)
	s.out = v.hash.Sum(append(s.out, hashedMarker))
	s.returnHash(v.hash)
}

func (s *scanner) takeHash() hash.Hash {
	if len(s.hashes) == 0 {
		return sha256.New()
	}
	h := s.hashes[len(s.hashes)-1]
	s.hashes = s.hashes[:len(s.hashes)-1]
	return h
}

func (s *scanner) returnHash(h hash.Hash) {
	h.Reset()
	s.hashes = append(s.hashes, h)
}
