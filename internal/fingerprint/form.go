package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"mime/multipart"
	"slices"

	"github.com/idem/idem/wire"
)

// A field is written to scanner.out as its name and then, if it has a value, '=' and the value.
// A part of a multipart body has the hash of its headers between the name and the '='.

// appendForm appends the hash of a URL-encoded form or query. If that does not parse, it appends nothing and reports false.
func (s *scanner) appendForm(body Body, ignored, wanted []string) bool {
	start := len(s.out)
	return s.closeForm(start, asForm, s.readForm(body), ignored, wanted)
}

// appendMultipart appends the hash of a multipart body. If that does not parse, it appends nothing and reports false.
func (s *scanner) appendMultipart(body Body, boundary string, ignored, wanted []string) bool {
	start := len(s.out)
	return s.closeForm(start, asMultipart, s.readMultipart(body, boundary), ignored, wanted)
}

func (s *scanner) closeForm(start int, kind byte, parsed bool, ignored, wanted []string) bool {
	if !parsed {
		s.out = s.out[:start]
		return false
	}
	for _, name := range wanted {
		s.pickField(kind, name)
	}
	fields := slices.DeleteFunc(s.members, func(m member) bool {
		return slices.ContainsFunc(ignored, func(name string) bool { return name == string(s.fieldName(m)) })
	})
	if len(fields) == 0 { // the same as no query or no body
		s.out = append(s.out[:start], asBytes, 0)
		return true
	}
	slices.SortFunc(fields, func(a, b member) int {
		if order := compareFolded(s.fieldFamily(a), s.fieldFamily(b)); order != 0 {
			return order
		}
		return int(a.start) - int(b.start)
	})
	hash := s.takeHash()
	defer s.returnHash(hash)
	s.sorted = s.sorted[:0]
	for i, m := range fields {
		s.sorted = wire.Append(wire.Append(s.sorted, s.fieldName(m)), s.fieldValue(m))
		if len(s.sorted) > spillSize || i == len(fields)-1 {
			hash.Write(s.sorted)
			s.sorted = s.sorted[:0]
		}
	}
	s.out = hash.Sum(append(s.out[:start], kind))
	return true
}

// family returns the part of a name by which fields are sorted. Fields of one family keep their order, because it has
// meaning to some servers. Those are the fields with one name, whatever its case, and those that build one list, as in a[][x].
func family(name []byte) []byte {
	list, _, _ := bytes.Cut(name, []byte("[]"))
	return list
}

func (s *scanner) addField(start, nameSize int) bool {
	sizes := uint64(len(family(s.out[start:start+nameSize])))<<32 | uint64(nameSize)
	s.members = append(s.members, member{sizes, uint32(start), uint32(len(s.out))})
	return s.withinLimits()
}

func (s *scanner) fieldFamily(m member) []byte { return s.out[m.start : m.start+uint32(m.key>>32)] }
func (s *scanner) fieldName(m member) []byte   { return s.out[m.start : m.start+uint32(m.key)] }
func (s *scanner) fieldValue(m member) []byte  { return s.out[m.start+uint32(m.key) : m.end] }

func (s *scanner) readForm(body Body) bool {
	s.open(body)
	// Clients label JSON and XML as a form by accident, and servers still read them as JSON or XML,
	// where '+' is not a space. So such a body is compared as bytes.
	if head := bytes.TrimLeft(s.ahead(64), " \t\r\n"+byteOrderMark); len(head) > 0 && bytes.IndexByte([]byte(`{["<`), head[0]) >= 0 {
		return false
	}
	for len(s.ahead(1)) > 0 {
		if s.in[s.pos] == '&' {
			s.pos++
			continue
		}
		start := len(s.out)
		if !s.formText(nil) {
			return false
		}
		nameSize := len(s.out) - start
		if rest := s.ahead(1); len(rest) > 0 && rest[0] == '=' {
			v := span{start: len(s.out)}
			if !s.formText(&v) {
				return false
			}
			s.seal(&v)
		}
		if !s.addField(start, nameSize) {
			return false
		}
	}
	return s.atEnd()
}

// formText decodes a value, or a name if value is nil. It fails at a semicolon,
// since some servers split fields there and others do not.
func (s *scanner) formText(value *span) bool {
	for start := len(s.out); ; {
		text := s.ahead(3)
		if len(text) == 0 || text[0] == '&' || text[0] == '=' && value == nil {
			return true
		}
		text = text[:min(len(text), spillSize)]
		s.out = slices.Grow(s.out, len(text))
		read, written := decodeForm(s.out[len(s.out):len(s.out)+len(text)], text, value == nil)
		if read == 0 {
			return false
		}
		s.out, s.pos = s.out[:len(s.out)+written], s.pos+read
		if value != nil {
			s.spill(value)
		} else if len(s.out)-start > maxNameSize {
			return false
		}
	}
}

// decodeForm percent-decodes text into dst. It stops at the end of a field or of its name, at a semicolon, and at an escape that is bad or cut off.
func decodeForm(dst, text []byte, isName bool) (read, written int) {
	for ; read < len(text); read, written = read+1, written+1 {
		c := text[read]
		switch {
		case !formSyntax[c] || c == '=' && !isName:
		case c == '+':
			c = ' '
		case c != '%' || read+2 >= len(text):
			return read, written
		default:
			code := unhex(text[read+1])<<4 | unhex(text[read+2])
			if code < 0 {
				return read, written
			}
			c, read = byte(code), read+2
		}
		dst[written] = c
	}
	return read, written
}

var formSyntax = [256]bool{'&': true, '=': true, ';': true, '+': true, '%': true}

// readMultipart reads the parts of a multipart body as fields. Parts without a form
// name all get the empty name, so they keep their order.
func (s *scanner) readMultipart(body Body, boundary string) bool {
	s.members = s.members[:0]
	parts := multipart.NewReader(body.Reader(), boundary)
	for {
		part, err := parts.NextRawPart()
		if err != nil {
			// A body that ends properly gives io.EOF itself. A body that is cut off gives an error that wraps it.
			return err == io.EOF && len(s.members) > 0
		}
		start := len(s.out)
		s.out = append(s.out, part.FormName()...)
		nameSize := len(s.out) - start
		s.appendHeaderHash(part)
		if !s.appendContent(part) || !s.addField(start, nameSize) {
			return false
		}
	}
}

func (s *scanner) appendHeaderHash(part *multipart.Part) {
	s.sorted = s.sorted[:0]
	for _, name := range slices.Sorted(maps.Keys(part.Header)) {
		for _, value := range part.Header[name] {
			s.sorted = wire.Append(wire.Append(s.sorted, name), value)
		}
	}
	sum := sha256.Sum256(s.sorted)
	s.out = append(s.out, sum[:]...)
}

func (s *scanner) appendContent(part io.Reader) bool {
	v := span{start: len(s.out)}
	s.out = append(s.out, '=')
	for {
		n, err := part.Read(s.buffer())
		s.out = append(s.out, s.window[:n]...)
		s.spill(&v)
		if err != nil {
			s.seal(&v)
			return errors.Is(err, io.EOF)
		}
	}
}
