package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/httpsyntax"
)

// OwnPrefix starts the paths that the gateway answers itself.
const OwnPrefix = "/_idem/"

// checkMatchIsUsed refuses a route whose requests never reach a guard.
func checkMatchIsUsed(route *Route, given map[string]origin) error {
	_, path, _ := strings.Cut(route.Match, "/")
	if strings.HasPrefix("/"+path, OwnPrefix) {
		return given["match"].errorf("this route has no effect, since the gateway answers paths under %s itself", OwnPrefix)
	}
	method := httpsyntax.MethodOf(route.Match)
	if !httpsyntax.IsSafe(method) {
		return nil
	}
	const remedy = "requests always pass through: name a method that writes, such as POST, or remove the route"
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if name != "match" && name != "strategy" && route.asksFor(name) {
			return given[name].errorf("this has no effect, since %s %s", method, remedy)
		}
	}
	if route.strategy() != idemhttp.StrategyOff {
		return cmp.Or(given["strategy"], given["match"]).errorf("this route protects nothing, since %s %s", method, remedy)
	}
	return nil
}

// checkUsed refuses a setting of owner's that has no effect on any of the routes that it applies to.
func (c *Config) checkUsed(owner *Route, given map[string]origin, appliesTo []*Route) error {
	// A flag or a variable may switch protection off for a while, with no need to edit the file.
	_, ownStrategy := given["strategy"]
	overridden := owner.strategy() == idemhttp.StrategyOff && !c.origins["strategy"].inFile && (!ownStrategy || owner == &c.Defaults)
	for _, name := range slices.Sorted(maps.Keys(given)) {
		used := slices.ContainsFunc(appliesTo, func(route *Route) bool { return route.whyUnused(name) == "" })
		if !used && owner.asksFor(name) && (!overridden || !given[name].inFile) {
			return given[name].errorf("this has no effect, since %s: leave it out", owner.whyUnused(name))
		}
	}
	return nil
}

// asksFor reports false for a setting that only takes a default back, as an empty list does.
func (r *Route) asksFor(setting string) bool {
	guard := &r.Guard
	on, canBeOff := map[string]bool{
		"required": guard.Required, "store_cookies": guard.StoreCookies,
		"scope_trusted": guard.ScopeTrusted || r.whyUnused("scope_trusted") == alwaysTrusted,
		"scope":         len(guard.ScopeFrom) > 0, "labels": len(guard.Labels) > 0, "ignore": len(guard.Ignore) > 0,
		"lock": len(guard.Lock.From) > 0, "id": len(guard.ID) > 0,
	}[setting]
	return on || !canBeOff
}

const alwaysTrusted = "a scope of jwt: sources alone is always trusted"

// optionOf names the field of idemhttp.Options behind each setting for which that package knows when it has no effect.
var optionOf = map[string]string{
	"required": "Required", "key_header": "KeyHeader", "ignore": "Ignore", "fingerprint": "CompareBytes", "labels": "Labels",
	"on_duplicate": "RejectDuplicates", "recover_url": "Recover", "store_cookies": "StoreCookies", "in_progress_status": "InProgressStatus",
	"retention": "Policy.Retention", "on_failure": "Policy.OnFailure", "keep_unknown": "Policy.KeepUnknown",
	"lease": "Policy.Lease", "wait": "Policy.Wait", "timeout": "Policy.Timeout",
	"max_request_size": "MaxRequestBytes", "max_response_size": "MaxResponseBytes", "body_timeout": "BodyTimeout",
	"outcome": "Outcome", "tolerance": "Webhook.Tolerance",
}

// whyUnused returns the reason why a setting has no effect on this route, or "" if it has one.
func (r *Route) whyUnused(setting string) string {
	guard := &r.Guard
	if field, known := optionOf[setting]; known {
		return guard.WhyUnused(field)
	}
	noRecord := guard.WhyUnused("Policy.Retention")
	switch setting {
	case "scope", "id", "token_lifetime", "sender", "secret", "public_key", "verify":
		return noRecord
	case "scope_trusted", "credentials":
		switch {
		case r.strategy() == idemhttp.StrategyWebhook:
			return "a webhook's deliveries are matched by their id alone"
		case noRecord != "" || !guard.TrustsScope():
			return noRecord
		case setting == "scope_trusted" && !guard.ScopeTrusted:
			return alwaysTrusted
		case setting == "credentials" && !r.concealsWithCredentials() && !r.replaysCookies():
			return "a trusted scope replaces the check of credentials"
		}
	case "jwks_url", "jwt_public_key", "jwt_secret", "jwt_issuer", "jwt_audience", "jwt_from":
		if !slices.ContainsFunc(r.sources(), func(source httpsyntax.Source) bool { return source.NameIf("jwt") != "" }) {
			return "no source such as jwt:sub reads a JWT, so none would be verified"
		}
	}
	return ""
}

// replaysCookies reports whether a replay can have cookies. The credentials then say which cookies tell one browser from another.
func (r *Route) replaysCookies() bool {
	return r.Guard.StoreCookies || r.strategy() == idemhttp.StrategyToken
}

// concealsWithCredentials reports whether a credential is also another source, whose value is then stored as a hash.
func (r *Route) concealsWithCredentials() bool {
	guard := &r.Guard
	return slices.ContainsFunc(parsed(guard.ScopeFrom, guard.ID, guard.Labels, guard.Lock.From), func(source httpsyntax.Source) bool {
		return slices.ContainsFunc(parsed(guard.Credentials), func(credential httpsyntax.Source) bool { return credential.String() == source.String() })
	})
}

// sources returns every source that the route reads.
func (r *Route) sources() []httpsyntax.Source {
	guard := &r.Guard
	if r.strategy() == idemhttp.StrategyOff && r.Match != "" { // the default route also issues tokens
		return parsed(guard.Lock.From)
	}
	return parsed(guard.ScopeFrom, guard.Credentials, guard.ID, guard.Labels, guard.Lock.From)
}

func parsed(lists ...[]string) []httpsyntax.Source {
	sources, _ := httpsyntax.ParseSources(slices.Concat(lists...)) // checked when they were set
	return sources
}

// dropUnused clears the defaults that have no effect on this route, which a guard would take for its own and refuse.
func (r *Route) dropUnused() {
	r.Guard = r.Guard.WithoutUnused()
	keepIf(r.whyUnused("recover_url") == "", &r.RecoverURL)
}

// checkSourcesExist refuses a source that no request can have. given says where the route's own settings stand.
func (c *Config) checkSourcesExist(route *Route, given map[string]origin, appliesTo []*Route) error {
	guard := &route.Guard
	lists := map[string][]string{"scope": guard.ScopeFrom, "id": guard.ID, "lock": guard.Lock.From, "labels": guard.Labels, "credentials": guard.Credentials}
	for _, setting := range slices.Sorted(maps.Keys(lists)) {
		from, set := given[setting]
		if !set {
			continue
		}
		for _, source := range parsed(lists[setting]) {
			// Without the others a request is refused, which checkWildcards reports. These two would be skipped silently.
			skipped := setting == "labels" || setting == "credentials"
			name := source.NameIf("path")
			if skipped && name != "" && !slices.ContainsFunc(appliesTo, func(route *Route) bool { return route.hasWildcard(name) }) {
				return from.errorf("%s is never read, since it needs a route whose pattern has {%s}", source, name)
			}
			// A list of credentials may name the certificate only because the default list does.
			if source.NameIf("tls") != "" && c.TLSClientCA == "" && (setting != "credentials" || len(guard.Credentials) == 1) {
				return from.errorf("%s is never read, since the gateway asks for a certificate only with tls_client_ca", source)
			}
		}
	}
	return nil
}
