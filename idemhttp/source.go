package idemhttp

import (
	"net/url"
	"strings"

	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/httpsyntax"
)

// values returns a refusal for a source that cannot be trusted or read, but not for one that is absent.
func (x *exchange) values(s *httpsyntax.Source) ([]string, error) {
	if x.delivery.Request != nil && s.Kind == x.guard.sender.FieldKind { // as the signature covers them
		return x.guard.sender.Field(&x.delivery, s.Field()), nil
	}
	switch req := x.req; s.Kind {
	case "header":
		if s.Name == "Host" { // which servers keep apart
			return []string{req.Host()}, nil
		}
		return req.Header(s.Name), nil
	case "tls":
		if certificate := req.ClientCertificate(); certificate != nil {
			return []string{string(certificate)}, nil
		}
		return nil, nil
	case "cookie":
		return cookieValues(req.Header("Cookie"), s.Name), nil
	case "path":
		value := req.PathValue(s.Name)
		if s.Decodes && strings.Contains(value, "%") {
			path, _ := url.PathUnescape(x.parts.Path) // a server has taken it
			value = adapter.PathValue(value, path)
		}
		return []string{value}, nil
	case "query":
		return fingerprint.QueryValues(x.parts.Query, s.Name), nil
	case "jwt":
		return x.claim(&s.Claim)
	case "xml":
		return s.Element.Values(x.parts.Body.Reader()), nil
	}
	return x.bodyValues(s)
}

// bodyValues parses the body again only where the fingerprint took it as bytes.
func (x *exchange) bodyValues(s *httpsyntax.Source) ([]string, error) {
	if err := x.fingerprint(); err != nil {
		return nil, err
	}
	if s.Kind == "json" {
		if values, read := x.parts.Found.JSON(s.Name); read {
			return values, nil
		}
		return s.Path.Values(x.parts.Body), nil
	}
	if values, read := x.parts.Found.Form(s.Name); read {
		return values, nil
	}
	return fingerprint.FormValues(x.parts.Body, first(x.req.Header("Content-Type")), s.Name), nil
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
