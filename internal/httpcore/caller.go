package httpcore

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/wire"
)

func (x *Exchange) readCaller() (err error) {
	c, r := x.core, &x.request
	if r.Scope, err = x.scope(); err == nil && !c.trusted {
		r.Credentials, err = x.appendCredentials(r.Credentials)
	}
	return err
}

func (x *Exchange) scope() (string, error) {
	if !x.core.options.ScopeFunc {
		return x.join(x.core.scope, refuseScope)
	}
	scope := x.req.Scope()
	if strings.TrimSpace(scope) == "" {
		return "", errScope("The caller of this request is not known. Authenticate, and send it again.")
	}
	return scope, nil
}

func refuseScope(place string, several bool) error {
	if several {
		return errScope("This request has several values for " + place + ", which says who the caller is. Send one.")
	}
	return errScope("This request has no readable " + place + ", which says who the caller is. Add it, and send the request again.")
}

func errScope(detail string) *idem.Error {
	return &idem.Error{Code: idem.ErrScopeMissing, Detail: detail}
}

// refuser makes the refusal for a place that has no value, or several.
type refuser func(place string, several bool) error

// join needs one value from every source. With a part missing or in doubt, two
// operations could share a record, or a retry could get another and run again.
func (x *Exchange) join(sources []Source, refuse refuser) (string, error) {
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
		// As a netstring, which keeps the parts apart and stays readable.
		joined = fmt.Appendf(joined, "%d:%s,", len(value), value)
	}
	return string(joined), nil
}

// only returns the one value, which may be repeated but not blank.
func only(values []string) (value string, ok, several bool) {
	value = first(values)
	several = slices.ContainsFunc(values, func(other string) bool { return other != value })
	return value, !several && strings.TrimSpace(value) != "", several
}

// appendCredentials leaves out absent sources, so that adding one to the list
// does not lock callers out of their records.
func (x *Exchange) appendCredentials(dst []byte) (_ []byte, err error) {
	sources := x.core.credentials
	for i := range sources {
		var values []string
		source := &sources[i]
		if source.watched > 0 {
			values = x.headers.get(source.watched)
		} else if values, err = x.values(source); err != nil {
			return dst, err
		}
		for _, value := range values {
			dst = wire.Append(wire.Append(wire.Append(dst, source.kind), source.name), value)
		}
	}
	return dst, nil
}

func (x *Exchange) labels() (labels []idem.Label) {
	for i := range x.core.labels {
		source := &x.core.labels[i]
		values, _ := x.values(source) // a label is no reason to refuse
		value := strings.Join(values, ",")
		if value == "" {
			continue
		}
		if x.core.isSecret(*source) {
			value = idem.Conceal(value)
		}
		labels = append(labels, idem.Label{Name: source.name, Value: value})
	}
	return labels
}
