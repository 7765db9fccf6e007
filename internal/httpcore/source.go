package httpcore

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/fingerprint/xmlpath"
	"github.com/idem/idem/internal/verify/jwtauth"
)

// Source names a place in a request that a value is taken from.
type Source struct {
	kind, name string
	path       fingerprint.JSONPath
	element    xmlpath.Path
	claim      jwtauth.Name
	decodes    bool // a path value that the router has left encoded
}

// ParseSource reads a source such as "header:X-Account-Id" or "json:order.id".
func ParseSource(text string) (Source, error) {
	kind, name, _ := strings.Cut(text, ":")
	s := Source{kind: strings.ToLower(strings.TrimSpace(kind)), name: strings.TrimSpace(name)}
	valid := s.name != ""
	switch s.kind {
	case "header":
		valid, s.name = isToken(s.name), http.CanonicalHeaderKey(s.name)
	case "json":
		valid, s.path = !slices.Contains(strings.Split(s.name, "."), ""), fingerprint.NewJSONPath(s.name)
	case "xml":
		s.element, valid = xmlpath.Parse(s.name)
	case "jwt":
		s.claim = jwtauth.NewName(s.name)
	case "tls":
		valid = s.name == "client-certificate"
	case "query", "cookie", "path", "form":
	default:
		valid = false
	}
	if !valid {
		return s, fmt.Errorf("%q is not a source: write header:NAME, query:NAME, cookie:NAME, path:NAME, form:NAME, json:a.b, xml:a.b, jwt:CLAIM or tls:client-certificate", text)
	}
	return s, nil
}

// ParseSources reads a list of sources.
func ParseSources(texts []string) (sources []Source, err error) {
	sources = make([]Source, len(texts))
	for i, text := range texts {
		if sources[i], err = ParseSource(text); err != nil {
			return nil, err
		}
	}
	return sources, nil
}

func (s Source) String() string { return s.kind + ":" + s.name }

// Name returns what the source reads if it is of this kind, or "".
func (s Source) Name(kind string) string {
	if s.kind != kind {
		return ""
	}
	return s.name
}

// field is the name without the root element, which is "xml" for the one sender that signs XML.
func (s Source) field() string { return strings.TrimPrefix(s.name, s.kind+".") }

func (s Source) isCookie() bool { return s.kind == "cookie" || s.Name("header") == "Cookie" }

// isOfferedHeader reports whether the source is among the headers that an adapter offers. Servers keep Host apart.
func (s Source) isOfferedHeader() bool { return s.kind == "header" && s.name != "Host" }

func (s Source) isInBody() bool { return s.kind == "form" || s.kind == "json" || s.kind == "xml" }

// values returns a refusal for a source that cannot be trusted or read, but not for one that is absent.
func (x *Exchange) values(s *Source) ([]string, error) {
	if x.delivery.Request != nil && s.kind == x.core.sender.FieldKind { // as the signature covers them
		return x.core.sender.Field(&x.delivery, s.field()), nil
	}
	switch req := x.req; s.kind {
	case "header":
		if s.name == "Host" { // which servers keep apart
			return []string{req.Host()}, nil
		}
		return req.Header(s.name), nil
	case "tls":
		if certificate := req.ClientCertificate(); certificate != nil {
			return []string{string(certificate)}, nil
		}
		return nil, nil
	case "cookie":
		return cookieValues(req.Header("Cookie"), s.name), nil
	case "path":
		value := req.PathValue(s.name)
		if s.decodes && strings.Contains(value, "%") {
			path, _ := url.PathUnescape(x.parts.Path) // a server has taken it
			value = PathValue(value, path)
		}
		return []string{value}, nil
	case "query":
		return fingerprint.QueryValues(x.parts.Query, s.name), nil
	case "jwt":
		return x.claim(&s.claim)
	case "xml":
		return s.element.Values(x.parts.Body.Reader()), nil
	}
	return x.bodyValues(s)
}

// bodyValues parses the body again only where the fingerprint took it as bytes.
func (x *Exchange) bodyValues(s *Source) ([]string, error) {
	if err := x.fingerprint(); err != nil {
		return nil, err
	}
	if s.kind == "json" {
		if values, read := x.parts.Found.JSON(s.name); read {
			return values, nil
		}
		return s.path.Values(x.parts.Body), nil
	}
	if values, read := x.parts.Found.Form(s.name); read {
		return values, nil
	}
	return fingerprint.FormValues(x.parts.Body, first(x.req.Header("Content-Type")), s.name), nil
}

// cookieValues does not use net/http's parser, which drops the values that it
// dislikes: a caller with such a session cookie would count as anonymous.
func cookieValues(lines []string, name string) (values []string) {
	for _, line := range lines {
		for pair := range strings.SplitSeq(line, ";") {
			if key, value, _ := strings.Cut(pair, "="); strings.TrimSpace(key) == name {
				values = append(values, strings.TrimSpace(value))
			}
		}
	}
	return values
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
