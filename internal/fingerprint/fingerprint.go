// Package fingerprint reduces a request to a hash that is equal for requests that mean the same.
// A body is compared as bytes if it does not parse, if parsers could read it in two ways, or if it
// passes a limit. That can get a retry refused, but never makes two different requests equal.
//
// Fingerprints are stored. A change to the canonical form turns retries of
// stored requests into key-reused refusals, so golden tests pin it.
package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"mime"
	"strings"

	"github.com/idem/idem/wire"
)

// Sum is a fingerprint.
type Sum = [sha256.Size]byte

// Body is content that can be read more than once: Bytes, or else Size bytes of File.
type Body struct {
	Bytes []byte
	File  io.ReaderAt
	Size  int64
}

// Len returns the body's size.
func (b Body) Len() int64 {
	if b.File != nil {
		return b.Size
	}
	return int64(len(b.Bytes))
}

// Reader reads the body from its start.
func (b Body) Reader() io.Reader {
	if b.File != nil {
		return io.NewSectionReader(b.File, 0, b.Size)
	}
	return bytes.NewReader(b.Bytes)
}

// Request holds the parts of an HTTP request that its fingerprint covers.
type Request struct {
	Method, Host string
	Path, Query  string // still percent-encoded
	ContentType  string
	Compressed   bool
	Body         Body

	// Found is filled in by Sum.
	Found Found
}

// Rules are the options of a fingerprint.
type Rules struct {
	// Bytes compares the query and the body without parsing them.
	Bytes bool
	// These are the fields to leave out. IgnoreJSON holds dotted paths, and the other two hold names.
	IgnoreJSON, IgnoreForm, IgnoreQuery []string
	// PickJSON and PickForm name the fields whose values Sum collects in Request.Found, so that the body need not be parsed again.
	PickJSON, PickForm []string
}

// Fingerprinter applies one set of rules. It is safe for concurrent use.
type Fingerprinter struct {
	rules    Rules
	selected *selector
}

// New returns a Fingerprinter.
func New(rules Rules) *Fingerprinter {
	f := &Fingerprinter{rules: rules}
	if len(rules.IgnoreJSON)+len(rules.PickJSON) > 0 {
		f.selected = &selector{}
	}
	for _, path := range rules.IgnoreJSON {
		f.selected.add(path).ignore = true
	}
	for _, path := range rules.PickJSON {
		f.selected.add(path).pick = path
	}
	return f
}

// A query or a body can be read in several forms. Its canonical form starts with the marker of the form that was used.
const (
	asBytes     = 'B'
	asJSON      = 'J'
	asForm      = 'F'
	asMultipart = 'M'
)

// Sum returns the request's fingerprint. It fails only if the body's file cannot be read.
func (f *Fingerprinter) Sum(req *Request) (Sum, error) {
	s := newScanner()
	defer s.release()
	s.out = wire.Append(wire.Append(wire.Append(s.out, req.Method), normalHost(req.Host)), normalPath(req.Path))
	if f.rules.Bytes || req.Query == "" || !s.appendForm(Body{Bytes: []byte(req.Query)}, f.rules.IgnoreQuery, nil) {
		s.out = wire.Append(append(s.out, asBytes), req.Query)
	}
	if !f.rules.Bytes && !req.Compressed {
		if kind, parsed := f.appendBody(s, req); parsed {
			req.Found = Found{kind, s.picked}
			return sha256.Sum256(s.out), nil
		}
	}
	req.Found = Found{}
	return s.sumWithBytes(req.Body)
}

// appendBody appends the canonical form of the body. If the body does not parse, it appends nothing.
func (f *Fingerprinter) appendBody(s *scanner, req *Request) (kind byte, parsed bool) {
	if req.Body.Len() == 0 {
		return asBytes, false
	}
	kind, boundary := classify(req.ContentType)
	switch kind {
	case asJSON:
		parsed = s.appendJSON(req.Body, f.selected)
	case asForm:
		parsed = s.appendForm(req.Body, f.rules.IgnoreForm, f.rules.PickForm)
	case asMultipart:
		parsed = s.appendMultipart(req.Body, boundary, f.rules.IgnoreForm, f.rules.PickForm)
	}
	return kind, parsed
}

func (s *scanner) sumWithBytes(body Body) (sum Sum, err error) {
	hash := s.takeHash()
	defer s.returnHash(hash)
	hash.Write(wire.AppendUint(append(s.out, asBytes), uint64(body.Len())))
	if body.File == nil {
		hash.Write(body.Bytes)
	} else if _, err := io.CopyBuffer(hash, body.Reader(), s.buffer()); err != nil {
		return sum, fmt.Errorf("read the spooled body: %w", err)
	}
	s.out = hash.Sum(s.out[:0])
	return Sum(s.out), nil
}

// OfJSON returns the fingerprint of a JSON text by itself.
func OfJSON(text []byte) Sum {
	s := newScanner()
	defer s.release()
	if s.appendJSON(Body{Bytes: text}, nil) {
		return sha256.Sum256(s.out)
	}
	sum, _ := s.sumWithBytes(Body{Bytes: text}) // memory cannot fail to be read
	return sum
}

const formType = "application/x-www-form-urlencoded"

// classify returns the form in which a body with this Content-Type is read.
func classify(contentType string) (kind byte, boundary string) {
	switch contentType { // the spellings of the usual clients need no parsing
	case "application/json", "application/json; charset=utf-8", "application/json; charset=UTF-8", "application/json;charset=utf-8", "application/json;charset=UTF-8":
		return asJSON, ""
	case formType, formType + "; charset=utf-8", formType + "; charset=UTF-8", formType + ";charset=utf-8", formType + ";charset=UTF-8":
		return asForm, ""
	case "":
		return asBytes, ""
	}
	mediaType, params, err := mime.ParseMediaType(contentType)
	switch {
	case err != nil:
		return asBytes, ""
	case mediaType == formType:
		return asForm, ""
	case strings.HasPrefix(mediaType, "multipart/") && params["boundary"] != "":
		return asMultipart, params["boundary"]
	case mediaType == "application/json" || mediaType == "text/json" || strings.HasSuffix(mediaType, "+json"):
		if charset := strings.ToLower(params["charset"]); charset == "" || charset == "utf-8" || charset == "utf8" {
			return asJSON, ""
		}
	}
	return asBytes, ""
}
