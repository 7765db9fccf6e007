package fingerprint

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"
)

// The canonical form of JSON: a string is '"', its decoded text and endOfText;
// a number or literal is its text and ','; an array is its values in order
// between brackets; an object is its names and values, sorted, between braces.

const (
	endOfText     = 0xFF // never part of valid UTF-8
	halfPair      = 0xFD // marks half of a surrogate pair; never part of valid UTF-8 either
	byteOrderMark = "\xEF\xBB\xBF"
	maxNameSize   = 64 << 10
	smallObject   = 32 // members
)

// selector is a tree of the dotted paths to ignore or pick. A path that reaches an array applies to each of its elements.
type selector struct {
	children map[string]*selector
	names    [][]byte // of the children
	ignore   bool
	pick     string // the whole path, if a path to pick ends here
}

// hasFoldedChild reports whether name equals a child's name apart from case, so that some parsers would take it for that child.
func (n *selector) hasFoldedChild(name []byte) bool {
	for _, child := range n.names {
		if bytes.EqualFold(child, name) {
			return true
		}
	}
	return false
}

func (n *selector) add(path string) *selector {
	for name := range strings.SplitSeq(path, ".") {
		if n.children == nil {
			n.children = map[string]*selector{}
		}
		if n.children[name] == nil {
			n.children[name], n.names = &selector{}, append(n.names, []byte(name))
		}
		n = n.children[name]
	}
	return n
}

// appendJSON appends the canonical form of a JSON text. If the text does not parse, it appends nothing and reports false.
func (s *scanner) appendJSON(body Body, selected *selector) bool {
	start := len(s.out)
	s.open(body)
	if bytes.HasPrefix(s.ahead(len(byteOrderMark)), []byte(byteOrderMark)) {
		s.pos += len(byteOrderMark)
	}
	s.out = append(s.out, asJSON)
	if s.value(selected, 0) && s.peek() == 0 && s.atEnd() {
		return true
	}
	s.out = s.out[:start]
	return false
}

// at reports whether the very next byte is c. It is tried before peek, because it is small enough to be inlined.
func (s *scanner) at(c byte) bool { return uint(s.pos) < uint(len(s.in)) && s.in[s.pos] == c }

// peek returns the next byte that is not white space, or 0 at the end.
func (s *scanner) peek() byte {
	for {
		for in, pos := s.in, s.pos; uint(pos) < uint(len(in)); pos++ {
			if c := in[pos]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
				s.pos = pos
				return c
			}
		}
		s.pos = len(s.in)
		if !s.fill() {
			return 0
		}
	}
}

func (s *scanner) value(selected *selector, depth int) bool {
	var next byte
	if uint(s.pos) < uint(len(s.in)) {
		next = s.in[s.pos]
	}
	if next <= ' ' {
		next = s.peek()
	}
	start := len(s.out)
	var ok bool
	switch next {
	case '{':
		return depth < maxDepth && s.object(selected, depth+1)
	case '[':
		return depth < maxDepth && s.array(selected, depth+1)
	case '"':
		ok = s.shortText() || s.longText(true)
	default:
		ok = s.literal()
	}
	if ok && selected != nil && selected.pick != "" {
		s.pickJSON(selected.pick, s.out[start:])
	}
	return ok
}

func (s *scanner) array(selected *selector, depth int) bool {
	v := span{start: len(s.out)}
	s.out = append(s.out, '[')
	s.pos++
	for more := s.peek() != ']'; more; {
		if !s.value(selected, depth) {
			return false
		}
		s.spill(&v)
		more = s.at(',') || s.peek() == ','
		if more {
			s.pos++
		}
	}
	if !s.at(']') {
		return false
	}
	s.pos++
	s.out = append(s.out, ']')
	s.seal(&v)
	return true
}

func (s *scanner) object(selected *selector, depth int) bool {
	start, first := len(s.out), len(s.members)
	s.out = append(s.out, '{')
	s.pos++
	beyondASCII := false
	for more := s.at('"') || s.peek() != '}'; more; {
		at := len(s.out)
		if !s.at('"') && s.peek() != '"' {
			return false
		}
		var name []byte
		if from := s.pos + 1; s.shortText() {
			name = s.in[from : s.pos-1] // quicker to read than what was just written
		} else if s.longText(false) {
			name = s.out[at+1 : len(s.out)-1]
			beyondASCII = beyondASCII || len(name) > 0 && slices.Max(name) >= utf8.RuneSelf
		} else {
			return false
		}
		key := sortKey(name)
		var child *selector
		if selected != nil {
			child = selected.children[string(name)]
			if child == nil && s.skimming && selected.hasFoldedChild(name) {
				return false
			}
		}
		if !s.at(':') && s.peek() != ':' {
			return false
		}
		s.pos++
		if !s.value(child, depth) {
			return false
		}
		if child != nil && child.ignore || s.skimming {
			s.out = s.out[:at]
		} else {
			s.members = append(s.members, member{key, uint32(at), uint32(len(s.out))})
			if s.large() && !s.withinLimits() {
				return false
			}
		}
		more = s.at(',') || !s.at('}') && s.peek() == ','
		if more {
			s.pos++
		}
	}
	if !s.at('}') || beyondASCII && s.namesFoldTogether(s.members[first:]) {
		return false
	}
	s.pos++
	ok := s.closeObject(start, s.members[first:])
	s.members = s.members[:first]
	return ok
}
