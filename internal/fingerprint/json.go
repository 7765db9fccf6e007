package fingerprint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"unicode/utf8"
)

// The canonical form of JSON: a string is '"', its decoded text and endOfText;
// a number or literal is its text and ','; an array is its values in order
// between brackets; an object is its names and values, sorted, between braces.

const (
	endOfText     = 0xFF // never part of valid UTF-8
	byteOrderMark = "\xEF\xBB\xBF"
	maxNameSize   = 64 << 10
)

// selector is a tree of the dotted paths to ignore or pick. Arrays are looked through.
type selector struct {
	children     map[string]*selector
	ignore, pick bool
}

func (n *selector) add(path string) *selector {
	for name := range strings.SplitSeq(path, ".") {
		if n.children == nil {
			n.children = map[string]*selector{}
		}
		if n.children[name] == nil {
			n.children[name] = &selector{}
		}
		n = n.children[name]
	}
	return n
}

// appendJSON adds the canonical form of a JSON text, or nothing.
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

// peek returns the next byte that is not white space, or 0 at the end.
func (s *scanner) peek() byte {
	if s.pos < len(s.in) && s.in[s.pos] > ' ' {
		return s.in[s.pos]
	}
	return s.skipSpace()
}

func (s *scanner) skipSpace() byte {
	for {
		for i, c := range s.in[s.pos:] {
			if c != ' ' && c != '\n' && c != '\t' && c != '\r' {
				s.pos += i
				return c
			}
		}
		if s.pos = len(s.in); !s.fill() {
			return 0
		}
	}
}

func (s *scanner) value(selected *selector, depth int) bool {
	start, ok := len(s.out), false
	switch s.peek() {
	case '{':
		return depth < maxDepth && s.object(selected, depth+1)
	case '[':
		return depth < maxDepth && s.array(selected, depth+1)
	case '"':
		ok = s.shortText() || s.longText(true)
	default:
		ok = s.literal()
	}
	if ok && selected != nil && selected.pick {
		s.pickJSON(s.out[start:])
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
		if more = s.peek() == ','; more {
			s.pos++
		}
	}
	if s.peek() != ']' {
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
	for more := s.peek() != '}'; more; {
		at := len(s.out)
		if s.peek() != '"' {
			return false
		}
		if !s.shortText() {
			if !s.longText(false) {
				return false
			}
			beyondASCII = beyondASCII || bytes.ContainsFunc(s.out[at:len(s.out)-1], func(r rune) bool { return r >= utf8.RuneSelf })
		}
		name := s.out[at+1 : len(s.out)-1]
		key := sortKey(name)
		var child *selector
		if selected != nil {
			child = selected.children[string(name)]
		}
		if s.peek() != ':' {
			return false
		}
		s.pos++
		if !s.value(child, depth) {
			return false
		}
		if child != nil && child.ignore {
			s.out = s.out[:at]
		} else if !s.push(key, at) {
			return false
		}
		if more = s.peek() == ','; more {
			s.pos++
		}
	}
	if s.peek() != '}' || beyondASCII && s.namesFoldTogether(s.members[first:]) {
		return false
	}
	s.pos++
	ok := s.closeObject(start, s.members[first:])
	s.members = s.members[:first]
	return ok
}

// sortKey orders most names by one comparison, and is equal for names that differ only in case.
func sortKey(name []byte) uint64 {
	const lowerCase = 0x2020202020202020
	if cap(name) < 8 {
		name = append(make([]byte, 0, 8), name...)
	}
	key := binary.BigEndian.Uint64(name[:8]) | lowerCase
	if len(name) < 8 {
		key &^= ^uint64(0) >> (8 * len(name))
	}
	return key
}

func (s *scanner) name(m member) []byte {
	text := s.out[m.start+1 : m.end]
	return text[:bytes.IndexByte(text, endOfText)]
}

func (s *scanner) compareMembers(a, b member) int {
	if a.key != b.key {
		return cmp.Compare(a.key, b.key)
	}
	return compareFolded(s.name(a), s.name(b))
}

func compareFolded(a, b []byte) int {
	for i := range min(len(a), len(b)) {
		if order := cmp.Compare(lower(a[i]), lower(b[i])); order != 0 {
			return order
		}
	}
	return cmp.Compare(len(a), len(b))
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c | 0x20
	}
	return c
}

// closeObject sorts the members. It fails on names that are equal, or equal but
// for case: parsers disagree on which of them wins, so their order has meaning.
func (s *scanner) closeObject(start int, members []member) bool {
	moved := s.sortMembers(members)
	for i := 1; i < len(members); i++ {
		if members[i-1].key == members[i].key && s.compareMembers(members[i-1], members[i]) == 0 {
			return false
		}
	}
	v := span{start: start}
	if moved {
		s.sorted = append(s.sorted[:0], '{')
		for _, m := range members {
			if s.sorted = append(s.sorted, s.out[m.start:m.end]...); len(s.sorted) > spillSize {
				if v.hash == nil {
					v.hash = s.takeHash()
				}
				v.hash.Write(s.sorted)
				s.sorted = s.sorted[:0]
			}
		}
		s.out = append(s.out[:start], s.sorted...)
	}
	s.out = append(s.out, '}')
	s.seal(&v)
	return true
}

func (s *scanner) sortMembers(members []member) (moved bool) {
	if len(members) > 24 {
		slices.SortFunc(members, s.compareMembers)
		return true
	}
	// The usual object is small, and an insertion sort on the keys is twice as quick.
	for i := 1; i < len(members); i++ {
		m, j := members[i], i
		for ; j > 0 && (members[j-1].key > m.key || members[j-1].key == m.key && s.compareMembers(members[j-1], m) > 0); j-- {
			members[j], moved = members[j-1], true
		}
		members[j] = m
	}
	return moved
}

// namesFoldTogether is closeObject's check for names beyond ASCII. It stays out
// of the order, which must not change with the Unicode tables.
func (s *scanner) namesFoldTogether(members []member) bool {
	seen := make(map[string]bool, len(members))
	for _, m := range members {
		folded := string(bytes.ToUpper(bytes.ToLower(s.name(m))))
		if seen[folded] {
			return true
		}
		seen[folded] = true
	}
	return false
}
