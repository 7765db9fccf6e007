package idemhttp

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/httpsyntax"
)

// values returns the values of a source in this request. A source that is absent has none.
// The error is a refusal, for a source that cannot be read or trusted.
func (x *exchange) values(s *httpsyntax.Source) ([]string, error) {
	if x.delivery.Request != nil && s.Kind == x.guard.sender.FieldKind { // a webhook's fields are read in the form that was signed
		return x.guard.sender.Field(&x.delivery, s.Field()), nil
	}
	switch req := x.req; s.Kind {
	case "header":
		if s.Name == "Host" { // servers keep Host apart from the other headers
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
			path, _ := url.PathUnescape(x.parts.Path) // cannot fail, since the server has accepted the path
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

// bodyValues returns the values of a json or form source. The fingerprint has usually found them already,
// so the body is parsed again only if it was hashed as plain bytes.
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

// cookieValues returns the values of a cookie. It does not use net/http's parser, which drops values
// with unusual characters: a caller with such a session cookie would count as anonymous.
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

// refuser makes the refusal for a source that has no value, or several different ones.
type refuser func(place string, several bool) error

// join returns the values of the sources as one text. Every source must have exactly one value. If a part could be
// missing or ambiguous, two operations could share a record, or a retry could get a new record and run again.
func (x *exchange) join(sources []httpsyntax.Source, refuse refuser) (string, error) {
	var joined []byte
	for i := range sources {
		values, err := x.values(&sources[i])
		if err != nil {
			return "", err
		}
		value, ok, several := only(values)
		if !ok {
			return "", refuse(sources[i].String(), several)
		} else if len(sources) == 1 {
			return value, nil
		}
		// Each part is written as a netstring, which keeps the parts apart and stays readable.
		joined = fmt.Appendf(joined, "%d:%s,", len(value), value)
	}
	return string(joined), nil
}

// only returns the single value in a list. The list may repeat that value. A blank value counts as missing.
func only(values []string) (value string, ok, several bool) {
	value = first(values)
	several = slices.ContainsFunc(values, func(other string) bool { return other != value })
	return value, !several && strings.TrimSpace(value) != "", several
}

// labels returns the values of Options.Labels, with secrets replaced by their hashes.
func (x *exchange) labels() (labels []idem.Label) {
	for i := range x.guard.labels {
		source := &x.guard.labels[i]
		values, _ := x.values(source) // a label that cannot be read is left out
		value := strings.Join(values, ",")
		if value == "" {
			continue
		}
		if x.guard.isSecret(*source) {
			value = idem.Conceal(value)
		}
		labels = append(labels, idem.Label{Name: source.Name, Value: value})
	}
	return labels
}

func refuseName(place string, several bool, role string) error {
	if several {
		return &idem.Error{Code: idem.ErrKeyInvalid, Detail: "This request has several values for " + place + ", which " + role + ". Send one."}
	}
	return &idem.Error{Code: idem.ErrKeyMissing, Detail: "This request has no readable " + place +
		", which " + role + ". Check that it is there, and that the body is well-formed and not compressed."}
}
