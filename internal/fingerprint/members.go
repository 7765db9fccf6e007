package fingerprint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
)

// sortKey is a quick hash that is equal for names that differ only in case.
// Members are sorted by this hash and not by name, since names often share a long prefix, which is slow to compare.
func sortKey(name []byte) (key uint64) {
	const lowerCase, mix = 0x20 * eachByte, 0x9E3779B97F4A7C15
	for ; len(name) >= 8; name = name[8:] {
		key = bits.RotateLeft64((key^(binary.LittleEndian.Uint64(name)|lowerCase))*mix, 32)
	}
	if cap(name) < 8 {
		name = append(make([]byte, 0, 8), name...)
	}
	last := (binary.LittleEndian.Uint64(name[:8]) | lowerCase) & (1<<(8*len(name)) - 1)
	return (key ^ last) * mix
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
		if a[i] != b[i] && lower(a[i]) != lower(b[i]) {
			return cmp.Compare(lower(a[i]), lower(b[i]))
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

// closeObject sorts an object's members. It fails if two names are equal, or differ only in
// case: parsers disagree on which of the two wins, so their order has meaning.
func (s *scanner) closeObject(start int, members []member) bool {
	moved := sortByKey(members)
	for i := 1; i < len(members); i++ {
		if members[i-1].key == members[i].key {
			moved = true
			if !s.breakTies(members) {
				return false
			}
			break
		}
	}
	v := span{start: start}
	switch size := len(s.out) - start; {
	case moved && size < maxInline:
		s.reorderShort(start, members)
	case moved:
		s.reorderLong(&v, members)
	}
	s.out = append(s.out, '}')
	s.seal(&v)
	return true
}

// breakTies sorts by name where keys are equal, and reports whether the names differ.
func (s *scanner) breakTies(members []member) bool {
	slices.SortFunc(members, s.compareMembers)
	for i := 1; i < len(members); i++ {
		if s.compareMembers(members[i-1], members[i]) == 0 {
			return false
		}
	}
	return true
}

// reorderShort rewrites a short object with its members in sorted order. It copies a short
// member as 32 bytes, even past the member's end, which is quicker than an exact copy.
func (s *scanner) reorderShort(start int, members []member) {
	type block = [32]byte
	if cap(s.out)-len(s.out) < len(block{}) {
		s.out = slices.Grow(s.out, len(block{}))
	}
	before, out, at := s.unsorted[:], s.out[:cap(s.out)], start+1
	copy(before, s.out[start:])
	for _, m := range members {
		from, size := int(m.start)-start, int(m.end-m.start)
		if size <= len(block{}) {
			piece := block(before[from:])
			*(*block)(out[at:]) = piece
		} else {
			copy(out[at:], before[from:from+size])
		}
		at += size
	}
}

// reorderLong feeds the members of a long object, in sorted order, to the hash that will replace the object.
func (s *scanner) reorderLong(v *span, members []member) {
	v.hash, s.sorted = s.takeHash(), append(s.sorted[:0], '{')
	for _, m := range members {
		s.sorted = append(s.sorted, s.out[m.start:m.end]...)
		if len(s.sorted) > spillSize {
			v.hash.Write(s.sorted)
			s.sorted = s.sorted[:0]
		}
	}
	s.out = append(s.out[:v.start], s.sorted...)
}

func sortByKey(members []member) (moved bool) {
	if len(members) > smallObject {
		sortMany(members, 56)
		return true
	}
	for i := 1; i < len(members); i++ {
		m, j := members[i], i
		for ; j > 0 && members[j-1].key > m.key; j-- {
			members[j], moved = members[j-1], true
		}
		members[j] = m
	}
	return moved
}

// sortMany is a radix sort in place, on the byte of the keys at shift and those below it.
func sortMany(members []member, shift int) {
	var next, ends [256]int32
	for _, m := range members {
		ends[byte(m.key>>shift)]++
	}
	for b := 1; b < len(ends); b++ {
		next[b] = ends[b-1]
		ends[b] += ends[b-1]
	}
	start := int32(0)
	for b, end := range ends {
		for next[b] < end {
			home := byte(members[next[b]].key >> shift)
			members[next[b]], members[next[home]] = members[next[home]], members[next[b]]
			next[home]++
		}
		if end-start > smallObject && shift > 0 {
			sortMany(members[start:end], shift-8)
		} else if end-start > 1 && shift > 0 {
			sortByKey(members[start:end])
		}
		start = end
	}
}

// namesFoldTogether reports whether two names differ only in case, by the rules of Unicode. closeObject checks only
// ASCII. The sort order does not use these rules, because it must not change with the Unicode tables.
func (s *scanner) namesFoldTogether(members []member) bool {
	if len(members) <= smallObject {
		for i, m := range members {
			name := s.name(m)
			if slices.ContainsFunc(members[:i], func(other member) bool { return bytes.EqualFold(name, s.name(other)) }) {
				return true
			}
		}
		return false
	}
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
