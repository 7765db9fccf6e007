package httpcore

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/wire"
)

// scopeOf needs one value from every source. With a part missing or in doubt,
// callers could share a scope, or a retry could get another and run again.
func (c *Core) scopeOf(req Request, body *fingerprint.Body) (string, error) {
	if c.options.ScopeFunc {
		scope := req.Scope()
		if strings.TrimSpace(scope) == "" {
			return "", errScope("The caller of this request is not known. Authenticate, and send it again.")
		}
		return scope, nil
	}
	var scope []byte
	for i := range c.scope {
		source := &c.scope[i]
		values := source.values(req, body)
		value := first(values)
		switch {
		case slices.ContainsFunc(values, func(other string) bool { return other != value }):
			return "", errScope("This request has several values for " + source.String() + ", which says who the caller is. Send one.")
		case strings.TrimSpace(value) == "":
			return "", errScope("This request has no readable " + source.String() + ", which says who the caller is. Add it, and send the request again.")
		case len(c.scope) == 1:
			return value, nil
		}
		// As a netstring, which keeps the parts apart and stays readable.
		scope = fmt.Appendf(scope, "%d:%s,", len(value), value)
	}
	return string(scope), nil
}

func errScope(detail string) *idem.Error {
	return &idem.Error{Code: idem.ErrScopeMissing, Detail: detail}
}

// appendCredentials leaves out absent sources, so that adding one to the list
// does not lock callers out of their records.
func (x *Exchange) appendCredentials(dst []byte) []byte {
	sources := x.core.credentials
	for i := range sources {
		var values []string
		source := &sources[i]
		if source.watched <= 0 {
			values = source.values(x.req, &x.parts.Body)
		} else {
			values = x.headers.get(source.watched)
		}
		for _, value := range values {
			dst = wire.Append(wire.Append(wire.Append(dst, source.kind), source.name), value)
		}
	}
	return dst
}

func (c *Core) labelsOf(req Request, body *fingerprint.Body) (labels []idem.Label) {
	for i := range c.labels {
		source := &c.labels[i]
		value := strings.Join(source.values(req, body), ",")
		if value == "" {
			continue
		}
		if c.isSecret(*source) {
			value = idem.Conceal(value)
		}
		labels = append(labels, idem.Label{Name: source.name, Value: value})
	}
	return labels
}
