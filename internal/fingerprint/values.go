package fingerprint

import (
	"crypto/sha256"
	"encoding/hex"
)

// Values are read by the parsers that fingerprints use, so the two cannot
// disagree about a request. Where those fall back to bytes, there are no values.
// One longer than about 500 bytes is given as its hash.

// maxPicked bounds the values taken from a long array.
const maxPicked = 64

// JSONPath selects values from JSON texts.
type JSONPath struct{ root *selector }

// NewJSONPath compiles a dotted path, such as "order.id". Arrays are looked through.
func NewJSONPath(path string) JSONPath {
	root := &selector{}
	root.add(path).pick = true
	return JSONPath{root}
}

// Values returns the strings, numbers and booleans at the path.
func (p JSONPath) Values(body Body) []string {
	s := newScanner()
	defer s.release()
	if !s.appendJSON(body, p.root) {
		return nil
	}
	return s.picked
}

func (s *scanner) pickJSON(value []byte) {
	switch value[0] {
	case 'n': // null
	case hashedMarker:
		s.pick(value)
	case '"':
		s.pick(value[:len(value)-1])
	default:
		s.keep(string(value[:len(value)-1]))
	}
}

// pick keeps a value that stands behind a one-byte marker.
func (s *scanner) pick(value []byte) {
	if value[0] == hashedMarker {
		s.keep("sha256:" + hex.EncodeToString(value[1:]))
	} else {
		s.keep(string(value[1:]))
	}
}

func (s *scanner) keep(value string) {
	if len(s.picked) < maxPicked && (len(s.picked) == 0 || s.picked[len(s.picked)-1] != value) {
		s.picked = append(s.picked, value)
	}
}

// QueryValues returns the values of one name in a query.
func QueryValues(query, name string) []string {
	return FormValues(Body{Bytes: []byte(query)}, "application/x-www-form-urlencoded", name)
}

// FormValues returns the values of one name in a URL-encoded or multipart form.
func FormValues(body Body, contentType, name string) []string {
	s := newScanner()
	defer s.release()
	skip := 0
	switch kind, boundary := classify(contentType); {
	case kind == asForm && s.readForm(body):
	case kind == asMultipart && s.readMultipart(body, boundary):
		skip = sha256.Size
	default:
		return nil
	}
	for _, m := range s.members {
		if value := s.fieldValue(m)[skip:]; string(s.fieldName(m)) == name && len(value) > 0 {
			s.pick(value)
		}
	}
	return s.picked
}
