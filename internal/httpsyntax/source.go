package httpsyntax

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/fingerprint/xmlpath"
	"github.com/idem/idem/internal/verify/jwtauth"
)

// Source names a place in a request that a value is taken from.
type Source struct {
	// Kind and Name are the two halves of a text such as "header:X-Account-Id".
	Kind, Name string
	// Path, Element and Claim are the parsed Name of a json, an xml and a jwt source.
	Path    fingerprint.JSONPath
	Element xmlpath.Path
	Claim   jwtauth.Name
	// Decodes says that a path value is to be percent-decoded, if the router has left it encoded.
	Decodes bool
}

// ParseSource reads a source such as "header:X-Account-Id" or "json:order.id".
func ParseSource(text string) (Source, error) {
	kind, name, _ := strings.Cut(text, ":")
	s := Source{Kind: strings.ToLower(strings.TrimSpace(kind)), Name: strings.TrimSpace(name)}
	valid := s.Name != ""
	switch s.Kind {
	case "header":
		valid, s.Name = IsToken(s.Name), http.CanonicalHeaderKey(s.Name)
	case "json":
		valid, s.Path = !slices.Contains(strings.Split(s.Name, "."), ""), fingerprint.NewJSONPath(s.Name)
	case "xml":
		s.Element, valid = xmlpath.Parse(s.Name)
	case "jwt":
		s.Claim = jwtauth.NewName(s.Name)
	case "tls":
		valid = s.Name == "client-certificate"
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
		sources[i], err = ParseSource(text)
		if err != nil {
			return nil, err
		}
	}
	return sources, nil
}

func (s Source) String() string { return s.Kind + ":" + s.Name }

// NameIf returns the source's name if the source is of this kind, and otherwise "".
func (s Source) NameIf(kind string) string {
	if s.Kind != kind {
		return ""
	}
	return s.Name
}

// Field returns the name of the source among a webhook's signed fields. That leaves out the root element, which is "xml" for the one sender that signs XML.
func (s Source) Field() string { return strings.TrimPrefix(s.Name, s.Kind+".") }

// IsCookie reports whether the source reads one cookie or all of them.
func (s Source) IsCookie() bool { return s.Kind == "cookie" || s.NameIf("header") == "Cookie" }

// IsOfferedHeader reports whether the source is among the headers that an adapter passes to the guard. Host is not, because servers keep it apart.
func (s Source) IsOfferedHeader() bool { return s.Kind == "header" && s.Name != "Host" }

// IsInBody reports whether the source reads the request's body.
func (s Source) IsInBody() bool { return s.Kind == "form" || s.Kind == "json" || s.Kind == "xml" }

// DestinationScope returns the parts of a scope that say where a request goes, and so apply to a webhook too.
func DestinationScope(scope []string) []string {
	var kept []string
	for _, text := range scope {
		if source, _ := ParseSource(text); source.NameIf("header") == "Host" || source.Kind == "query" {
			kept = append(kept, text)
		}
	}
	return kept
}
