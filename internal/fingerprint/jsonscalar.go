package fingerprint

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	eachByte = 0x0101010101010101
	highBits = 0x80 * eachByte
)

// special tests eight bytes at once. Its result has the high bit set in the first byte that is a quote, a
// backslash or a control character. Later bytes, and bytes beyond ASCII, may or may not have that bit set.
// Flipping bit 1 moves the quote to just above the control characters, so that one subtraction finds both.
func special(word uint64) uint64 {
	return ((word ^ 2*eachByte) - 0x21*eachByte) | ((word ^ '\\'*eachByte) - eachByte)
}

// shortText reads the usual kind of string: short, ASCII and without escapes. For any other string
// it reads nothing and reports false. It copies as it scans, eight bytes at a time.
func (s *scanner) shortText() bool {
	start := len(s.out)
	if cap(s.out)-start < maxInline {
		s.out = slices.Grow(s.out, maxInline)
	}
	text, copied := s.in[s.pos:], (*[maxInline]byte)(s.out[start:start+maxInline])
	text = text[:min(len(text), maxInline)]
	for n := 1; n+8 <= len(text); n += 8 {
		word := binary.LittleEndian.Uint64(text[n : n+8])
		binary.LittleEndian.PutUint64(copied[n:n+8], word)
		if marks := (special(word) | word) & highBits; marks != 0 {
			n += bits.TrailingZeros64(marks) / 8
			if text[n] != '"' {
				return false
			}
			copied[0], copied[n] = '"', endOfText
			s.out = s.out[:start+n+1]
			s.pos += n + 1
			return true
		}
	}
	return false
}

// longText reads any string. A long value is replaced by its hash, but a name is kept whole, since it has to be sorted.
func (s *scanner) longText(isValue bool) bool {
	v := span{start: len(s.out)}
	s.out = append(s.out, '"')
	s.pos++
	for {
		const longestEscape = len(`\ud83d\ude00`)
		text := s.ahead(longestEscape)
		if len(text) == 0 {
			return false
		}
		switch text[0] {
		case '"':
			s.pos++
			s.out = append(s.out, endOfText)
			if isValue {
				s.seal(&v)
			}
			return true
		case '\\':
			r, size := unescape(text)
			switch {
			case size > 0:
				s.out = utf8.AppendRune(s.out, r)
			case s.skimming && codeUnit(text) >= 0:
				size = len(`\ud83d`)
				s.out = append(append(s.out, halfPair), text[:size]...)
			default:
				return false
			}
			s.pos += size
		default:
			n := plainRun(text[:min(len(text), windowSize)], s.skimming)
			if n == 0 {
				return false
			}
			s.out = append(s.out, text[:n]...)
			s.pos += n
		}
		if isValue {
			s.spill(&v)
		} else if len(s.out)-v.start > maxNameSize || len(s.out) > maxOpenBytes {
			return false
		}
	}
}

// plainRun returns the length of the leading text that has no quote, escape or control character.
// It returns 0 if that text is not valid UTF-8, unless anyBytes is set.
func plainRun(text []byte, anyBytes bool) int {
	n, seen := 0, uint64(0)
	for ; n+8 <= len(text); n += 8 {
		word := binary.LittleEndian.Uint64(text[n:])
		if special(word)&^word&highBits != 0 {
			break
		}
		seen |= word
	}
	for ; n < len(text) && text[n] >= ' ' && text[n] != '"' && text[n] != '\\'; n++ {
		seen |= uint64(text[n])
	}
	if seen&highBits == 0 || anyBytes {
		return n
	}
	if n == len(text) { // the window may end inside a character
		last := n - 1
		for last > 0 && last > n-utf8.UTFMax && !utf8.RuneStart(text[last]) {
			last--
		}
		if !utf8.FullRune(text[last:]) {
			n = last
		}
	}
	if !utf8.Valid(text[:n]) {
		return 0
	}
	return n
}

// unescape decodes the escape that text starts with. The size is 0 for a bad escape, and for
// half a surrogate pair, because parsers disagree on whether to replace, keep or refuse that.
func unescape(text []byte) (r rune, size int) {
	if len(text) < 2 {
		return 0, 0
	}
	if r := shortEscapes[text[1]]; r != 0 {
		return rune(r), 2
	}
	first := codeUnit(text)
	switch {
	case first < 0:
		return 0, 0
	case !utf16.IsSurrogate(first):
		return first, 6
	}
	r = utf16.DecodeRune(first, codeUnit(text[6:]))
	if r == utf8.RuneError {
		return 0, 0
	}
	return r, 12
}

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

func codeUnit(text []byte) rune {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return -1
	}
	return rune(unhex(text[2])<<12 | unhex(text[3])<<8 | unhex(text[4])<<4 | unhex(text[5]))
}

// unhex returns the value of a hexadecimal digit, and a negative number for any other byte.
func unhex(c byte) int { return int(hexValues[c]) }

var hexValues = func() (values [256]int8) {
	for c := range values {
		values[c] = int8(strings.IndexByte("0123456789abcdef", lower(byte(c))))
	}
	return values
}()

// literal reads a number, true, false or null. Numbers stay text: 1.0 and 1 are
// different amounts to some readers, and rounding could make two amounts one.
func (s *scanner) literal() bool {
	text := s.ahead(maxInline)
	text = text[:min(len(text), maxInline)]
	var n int
	switch {
	case len(text) >= 4 && (string(text[:4]) == "true" || string(text[:4]) == "null"):
		n = 4
	case len(text) >= 5 && string(text[:5]) == "false":
		n = 5
	default:
		n = numberSize(text)
	}
	if end := len(s.out) + n; n < 8 && len(text) >= 8 && cap(s.out)-len(s.out) >= 8 { // copying eight bytes is quicker than a call of append
		binary.LittleEndian.PutUint64(s.out[len(s.out):cap(s.out)], binary.LittleEndian.Uint64(text))
		s.out = s.out[:end]
	} else {
		s.out = append(s.out, text[:n]...)
	}
	s.out = append(s.out, ',')
	s.pos += n
	return n > 0 && n < maxInline
}

func numberSize(text []byte) int {
	start := 0
	if len(text) > 0 && text[0] == '-' {
		start++
	}
	n := skipDigits(text, start)
	if n == start || text[start] == '0' && n > start+1 {
		return 0
	}
	if n < len(text) && text[n] == '.' {
		start = n + 1
		n = skipDigits(text, start)
	}
	if n > start && n < len(text) && text[n]|0x20 == 'e' {
		start = n + 1
		if start < len(text) && (text[start] == '+' || text[start] == '-') {
			start++
		}
		n = skipDigits(text, start)
	}
	if n == start {
		return 0
	}
	return n
}

func skipDigits(text []byte, n int) int {
	for n < len(text) && text[n]-'0' <= 9 {
		n++
	}
	return n
}
