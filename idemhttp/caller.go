package idemhttp

import (
	"slices"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/caller"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/wire"
)

// newCallerRule returns the rule of package caller for a route, with the headers and cookies that Options.Credentials lists.
func newCallerRule(keyHeader string, credentials []httpsyntax.Source) caller.Rule {
	rule := caller.Rule{KeyHeader: keyHeader}
	for _, source := range credentials {
		switch {
		case source.IsOfferedHeader():
			rule.Headers = append(rule.Headers, source.Name)
		case source.Kind == "cookie":
			rule.Cookies = append(rule.Cookies, source.Name)
		}
	}
	return rule
}

// boundRoles returns the kinds of header that a repeat must share with the first request.
func (g *Guard) boundRoles() caller.Role {
	switch {
	case g.trusted:
		return caller.Unrelated
	case g.options.Strategy == StrategyToken: // cookies often change between loading a form and sending it
		return caller.Account | caller.Credential
	}
	return caller.Account | caller.Credential | caller.Cookie
}

// readCaller sets the scope, the credentials and the variant of the engine's request.
func (x *exchange) readCaller() (err error) {
	g, r := x.guard, &x.request
	r.Scope, err = x.scope()
	if err != nil {
		return err
	}
	if !g.trusted {
		if err := x.addOtherCredentials(); err != nil {
			return err
		}
	}
	r.Credentials = x.headers.caller.Append(r.Credentials, g.boundRoles())
	r.Variant = x.headers.caller.AppendVariant(r.Variant, g.trusted)
	if x.format1Credentials == nil { // exchanges are pooled, so each allocates this closure only once
		x.format1Credentials = func() []byte { return x.appendListed(nil) }
	}
	r.Format1Credentials = x.format1Credentials
	return nil
}

// addOtherCredentials adds to the binding the credentials that are not headers: the client certificate, and sources such as query:api_key.
func (x *exchange) addOtherCredentials() error {
	binding := &x.headers.caller
	binding.AddCertificate(x.req.ClientCertificate())
	for i := range x.guard.credentials {
		source := &x.guard.credentials[i]
		if source.IsOfferedHeader() || source.Kind == "cookie" || source.Kind == "tls" {
			continue
		}
		values, err := x.values(source)
		if err != nil {
			return err
		}
		binding.AddListed(source.Kind, source.Name, values...)
	}
	return nil
}

func (x *exchange) scope() (string, error) {
	if x.guard.options.Scope == nil {
		return x.join(x.guard.scope, refuseScope)
	}
	scope := strings.Clone(x.guard.options.Scope(x.req.Describe())) // a framework may reuse the text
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

// appendListed appends the values of the sources in Options.Credentials, in the order of that list.
// A record of format 1 is bound to exactly these bytes, and every token is signed over them.
func (x *exchange) appendListed(dst []byte) []byte {
	if x.guard.trusted {
		return dst
	}
	for i := range x.guard.credentials {
		source := &x.guard.credentials[i]
		values, _ := x.values(source) // readCaller has refused a request whose source cannot be read
		for _, value := range values {
			dst = wire.Append(wire.Append(wire.Append(dst, source.Kind), source.Name), value)
		}
	}
	return dst
}

// isSecret reports whether a source's values may be stored and logged only as hashes.
// That holds for a credential, and not for the id of a tenant or an account.
func (g *Guard) isSecret(source httpsyntax.Source) bool {
	header := source.NameIf("header")
	return g.isSecretID(source) || header != g.options.KeyHeader && caller.RoleOf(header) == caller.Credential
}

// isSecretID reports whether a source is hashed where it is the id of a resource or an event. The hash
// then names the record, so this set of sources can never grow: stored work would run again.
func (g *Guard) isSecretID(source httpsyntax.Source) bool {
	name := source.String()
	return source.Kind == "cookie" || name == "header:Proxy-Authorization" || name == g.jwtFrom.String() || slices.Contains(DefaultCredentials(), name) ||
		slices.ContainsFunc(g.credentials, func(credential httpsyntax.Source) bool { return credential.String() == name })
}
