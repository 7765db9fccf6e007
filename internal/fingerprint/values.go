package fingerprint

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
)

// Values are read by the parsers that fingerprints use, so the two cannot disagree about
// a request. A body has no values if it does not parse, or if it spells the wanted name
// in two ways. A value longer than about 500 bytes is returned as its hash.

// maxPicked bounds the values taken from a long array.
const maxPicked = 64

// picked holds the values of one path or field.
type picked struct {
	name   string
	values []string
}

func valuesOf(all []picked, name string) []string {
	for i := range all {
		if all[i].name == name {
			return all[i].values
		}
	}
	return nil
}

// Found holds the values that were picked from a body while its fingerprint was computed.
type Found struct {
	kind   byte
	picked []picked
}

// JSON returns the values at one of Rules.PickJSON, and whether the body was read as JSON.
func (f *Found) JSON(path string) (values []string, read bool) {
	return valuesOf(f.picked, path), f.kind == asJSON
}

// Form returns the values of one of Rules.PickForm, and whether the body was read as a form.
func (f *Found) Form(name string) (values []string, read bool) {
	return valuesOf(f.picked, name), f.kind == asForm || f.kind == asMultipart
}

// JSONPath selects values from JSON texts.
type JSONPath struct {
	root *selector
	path string
}

// NewJSONPath compiles a dotted path, such as "order.id". A path that reaches an array applies to each of its elements.
func NewJSONPath(path string) JSONPath {
	root := &selector{}
	root.add(path).pick = path
	return JSONPath{root, path}
}

// Values returns the strings, numbers and booleans at the path.
func (p JSONPath) Values(body Body) []string {
	s := newScanner()
	defer s.release()
	s.skimming = true
	if !s.appendJSON(body, p.root) {
		return nil
	}
	return valuesOf(s.picked, p.path)
}

func (s *scanner) pickJSON(path string, value []byte) {
	switch value[0] {
	case 'n': // null
	case hashedMarker:
		s.pick(path, value)
	case '"':
		s.pick(path, value[:len(value)-1])
	default:
		s.keep(path, string(value[:len(value)-1]))
	}
}

// pick keeps a value that is given in canonical form, which starts with a one-byte marker.
func (s *scanner) pick(name string, value []byte) {
	if value[0] == hashedMarker {
		s.keep(name, "sha256:"+hex.EncodeToString(value[1:]))
	} else {
		s.keep(name, string(value[1:]))
	}
}

func (s *scanner) keep(name, value string) {
	i := slices.IndexFunc(s.picked, func(p picked) bool { return p.name == name })
	if i < 0 {
		i, s.picked = len(s.picked), append(s.picked, picked{name: name})
	}
	s.picked[i].values = appendValue(s.picked[i].values, value)
}

func appendValue(values []string, value string) []string {
	if len(values) == maxPicked || len(values) > 0 && values[len(values)-1] == value {
		return values
	}
	return append(values, value)
}

// QueryValues returns the values of one name in a query.
func QueryValues(query, name string) []string {
	return FormValues(Body{Bytes: []byte(query)}, formType, name)
}

// FormValues returns the values of one name in a URL-encoded or multipart form.
func FormValues(body Body, contentType, name string) []string {
	s := newScanner()
	defer s.release()
	kind, boundary := classify(contentType)
	if kind == asForm && s.readForm(body) || kind == asMultipart && s.readMultipart(body, boundary) {
		s.pickField(kind, name)
	}
	return valuesOf(s.picked, name)
}

func (s *scanner) pickField(kind byte, name string) {
	skip := 0
	if kind == asMultipart {
		skip = sha256.Size
	}
	for _, m := range s.members {
		if value := s.fieldValue(m)[skip:]; string(s.fieldName(m)) == name && len(value) > 0 {
			s.pick(name, value)
		}
	}
}
