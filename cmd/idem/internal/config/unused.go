package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/httpsyntax"
)

// OwnPrefix is the prefix of the paths that the gateway answers itself.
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
		if name != "match" && name != "strategy" && route.turnsOn(name) {
			return given[name].errorf("this has no effect, since %s %s", method, remedy)
		}
	}
	if route.strategy() != idemhttp.StrategyOff {
		return cmp.Or(given["strategy"], given["match"]).errorf("this route protects nothing, since %s %s", method, remedy)
	}
	return nil
}

// checkUsed refuses a setting of owner that has no effect on any of the routes in appliesTo.
// For a route of the file, those are the route itself. For the top level, they are all routes.
func (c *Config) checkUsed(owner *Route, given map[string]origin, appliesTo []*Route) error {
	// With --strategy off, or its variable, the file's settings may be unused. An operator can then switch protection off without editing the file.
	_, ownStrategy := given["strategy"]
	overridden := owner.strategy() == idemhttp.StrategyOff && !c.origins["strategy"].inFile && (!ownStrategy || owner == &c.Defaults)
	for _, name := range slices.Sorted(maps.Keys(given)) {
		used := slices.ContainsFunc(appliesTo, func(route *Route) bool { return route.whyUnused(name) == "" })
		if !used && owner.turnsOn(name) && (!overridden || !given[name].inFile) {
			return given[name].errorf("this has no effect, since %s: leave it out", owner.whyUnused(name))
		}
	}
	return nil
}

// turnsOn reports whether a given setting asks for some behaviour. It is false for a value
// that only cancels an inherited one, such as "required: false" or an empty list.
func (r *Route) turnsOn(setting string) bool {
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

// optionOf maps a setting to its field of idemhttp.Options, for the settings that Options.WhyUnused can judge.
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
	sources, _ := httpsyntax.ParseSources(slices.Concat(lists...)) // the sources were checked when they were set
	return sources
}

// dropUnused clears the inherited settings that have no effect on this route.
// A guard cannot tell that they are only inherited, and would refuse them.
func (r *Route) dropUnused() {
	r.Guard = r.Guard.WithoutUnused()
	clearUnless(r.whyUnused("recover_url") == "", &r.RecoverURL)
}

// checkSourcesExist refuses a source that no request can have. given has the origin of each setting that the route sets itself.
func (c *Config) checkSourcesExist(route *Route, given map[string]origin, appliesTo []*Route) error {
	guard := &route.Guard
	lists := map[string][]string{"scope": guard.ScopeFrom, "id": guard.ID, "lock": guard.Lock.From, "labels": guard.Labels, "credentials": guard.Credentials}
	for _, setting := range slices.Sorted(maps.Keys(lists)) {
		from, set := given[setting]
		if !set {
			continue
		}
		for _, source := range parsed(lists[setting]) {
			// A label or a credential without a value is skipped silently, so its wildcard is checked here.
			// A scope, an id or a lock without a value gets the request refused, and checkWildcards reports those.
			skipped := setting == "labels" || setting == "credentials"
			name := source.NameIf("path")
			if skipped && name != "" && !slices.ContainsFunc(appliesTo, func(route *Route) bool { return route.hasWildcard(name) }) {
				return from.errorf("%s is never read, since it needs a route whose pattern has {%s}", source, name)
			}
			// The certificate is accepted as one of several credentials, because such a list may be a copy of the default list.
			if source.NameIf("tls") != "" && c.TLSClientCA == "" && (setting != "credentials" || len(guard.Credentials) == 1) {
				return from.errorf("%s is never read, since the gateway asks for a certificate only with tls_client_ca", source)
			}
		}
	}
	return nil
}
