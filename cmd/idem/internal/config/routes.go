package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/httpsyntax"
)

var errTrustWithoutScope = errors.New("there is no scope to trust: name its source, such as header:X-Account-Id")

func (r *Route) strategy() idemhttp.Strategy { return cmp.Or(r.Guard.Strategy, idemhttp.StrategyKey) }

// completeRoute removes the inherited defaults that do not suit a route of the file, and then checks the route.
// given has the origin of each setting that the route sets itself.
func (c *Config) completeRoute(route *Route, given map[string]origin) error {
	has := func(name string) bool { return given[name] != origin{} }
	guard, strategy := &route.Guard, route.strategy()
	if err := checkMatchIsUsed(route, given); err != nil {
		return err
	}
	for _, s := range settings {
		if has(s.Name) && s.only != nil && strategy != idemhttp.StrategyOff && !slices.Contains(s.only, strategy) {
			return given[s.Name].errorf("this has no effect under strategy %s: add strategy: %s to the route, or leave it out", strategy, s.only[0])
		}
	}
	switch {
	case has("scope_trusted") && guard.ScopeTrusted && len(guard.ScopeFrom) == 0:
		return given["scope_trusted"].wrap(errTrustWithoutScope)
	case has("store_cookies") && !guard.StoreCookies && strategy == idemhttp.StrategyToken:
		return given["store_cookies"].errorf("a token's replay always has its cookies, since a browser sees only the answer to its last click")
	case has("scope") && !has("scope_trusted") && len(c.Defaults.Guard.ScopeFrom) > 0:
		guard.ScopeTrusted = false // the route has its own scope, which must not inherit the trust in the default one
	}
	dropInheritedKeys(guard, has)
	clearUnless(has("lock") || strategy != idemhttp.StrategyOff || c.Defaults.strategy() == strategy, &guard.Lock)
	if strategy == idemhttp.StrategyWebhook {
		if c.Defaults.strategy() != strategy {
			dropAPIDefaults(guard, has)
		}
		if !has("retention") {
			// An inherited retention must not be shorter than the sender's own, which applies when none is set.
			inherited := guard.Policy.Retention
			guard.Policy.Retention = 0
			guard.Policy.Retention = max(inherited, guard.EffectivePolicy().Retention)
		}
	}
	itself := []*Route{route}
	if err := cmp.Or(c.checkUsed(route, given, itself), c.checkSourcesExist(route, given, itself)); err != nil {
		return err
	}
	if risk := inheritedRisk(route, has); risk != "" && c.Defaults.strategy() != strategy {
		c.Warnings = append(c.Warnings, fmt.Sprintf("the %s route %q inherits %s: set that on the route, to what you mean", strategy, route.Match, risk))
	}
	return given["match"].wrap(route.finish())
}

// inheritedRisk describes an inherited setting that is less safe than the default of the route's strategy, or returns "".
func inheritedRisk(route *Route, has func(name string) bool) string {
	switch guard, strategy := &route.Guard, route.strategy(); {
	case strategy == idemhttp.StrategyDigest && !has("on_duplicate") && guard.ReplayDuplicates:
		return "on_duplicate: replay, which hides a second request that is meant"
	case strategy == idemhttp.StrategyDigest && !has("retention") && guard.Policy.Retention > time.Hour:
		return "a retention of over an hour, and refuses an identical request for all that time"
	case strategy == idemhttp.StrategyResource && !has("retention") && guard.EffectivePolicy().Retention < 30*24*time.Hour:
		return "a retention of under 30 days, after which a repeat runs again"
	case strategy == idemhttp.StrategyWebhook && !has("on_failure") && guard.Policy.OnFailure == idem.Hold:
		return "on_failure: hold, under which an event is not run again after a crash or a timeout"
	}
	return ""
}

// dropInheritedKeys makes a route that names its own keys for webhooks, or for JWTs, trust only those.
// For example, a route with a public_key does not also accept the secret from the top level.
func dropInheritedKeys(guard *idemhttp.Options, has func(name string) bool) {
	if hook := &guard.Webhook; has("secret") || has("public_key") || has("verify") && hook.VerifyUpstream {
		clearUnless(has("secret"), &hook.Secrets)
		clearUnless(has("public_key"), &hook.PublicKeys)
		clearUnless(has("verify"), &hook.VerifyUpstream)
	}
	if jwt := &guard.JWT; has("jwks_url") || has("jwt_public_key") || has("jwt_secret") {
		clearUnless(has("jwks_url"), &jwt.KeySetURL)
		clearUnless(has("jwt_public_key"), &jwt.PublicKeys)
		clearUnless(has("jwt_secret"), &jwt.Secrets)
	}
}

// clearUnless sets a value to zero unless keep is true.
func clearUnless[V any](keep bool, value *V) {
	if !keep {
		*value = *new(V)
	}
}

// dropAPIDefaults removes from a webhook's route the inherited settings that were meant for the callers of an API.
func dropAPIDefaults(guard *idemhttp.Options, has func(name string) bool) {
	if !has("scope") {
		guard.ScopeFrom = httpsyntax.DestinationScope(guard.ScopeFrom)
	}
	clearUnless(has("id") || !has("sender"), &guard.ID)
	clearUnless(has("on_duplicate"), &guard.RejectDuplicates)
}

// finish removes the settings that the route's strategy does not use, and validates the rest.
func (r *Route) finish() error {
	r.dropUnused()
	guard := &r.Guard
	guard.ScopeTrusted = guard.ScopeTrusted && len(guard.ScopeFrom) > 0
	if strategy := r.strategy(); strategy != idemhttp.StrategyWebhook {
		guard.Webhook = idemhttp.Webhook{}
		if strategy != idemhttp.StrategyResource {
			guard.ID = nil
		}
	}
	if err := guard.Validate(); err != nil || r.Match == "" {
		return err
	}
	return r.checkWildcards()
}

// checkWildcards refuses a scope, an id or a lock that reads path:NAME where the pattern has no {NAME}.
// Such a source never has a value, so the route would refuse every request.
func (r *Route) checkWildcards() error {
	for _, use := range []struct {
		role    string
		sources []string
	}{{"scope", r.Guard.ScopeFrom}, {"id", r.Guard.ID}, {"lock", r.Guard.Lock.From}} {
		for _, source := range parsed(use.sources) {
			name, read := source.NameIf("path"), use.role == "lock" || r.strategy() != idemhttp.StrategyOff
			if name != "" && read && !r.hasWildcard(name) {
				return fmt.Errorf("the %s is %s, but %q has no {%s}", use.role, source, r.Match, name)
			}
		}
	}
	return nil
}

func (r *Route) hasWildcard(name string) bool {
	return strings.Contains(r.Match, "{"+name+"}") || strings.Contains(r.Match, "{"+name+"...}")
}

// completeRoutes checks the top-level route settings, and sets the default shutdown timeout.
// It runs after the routes of the file have inherited those settings.
func (c *Config) completeRoutes(whole origin) error {
	routes, longest := c.AllRoutes(), time.Duration(0)
	for _, s := range settings {
		uses := func(route *Route) bool { return slices.Contains(s.only, route.strategy()) }
		if from, set := c.origins[s.Name]; set && s.only != nil && !slices.ContainsFunc(routes, uses) {
			return from.errorf("this has no effect, since no route has strategy: %s", s.only[0])
		}
	}
	if err := cmp.Or(c.checkUsed(&c.Defaults, c.origins, routes), c.checkSourcesExist(&c.Defaults, c.origins, routes)); err != nil {
		return err
	}
	if c.Defaults.Guard.ScopeTrusted && !slices.ContainsFunc(routes, func(route *Route) bool { return len(route.Guard.ScopeFrom) > 0 }) {
		return c.origins["scope_trusted"].wrap(errTrustWithoutScope)
	}
	if len(c.Routes) == 0 && c.Defaults.checkWildcards() != nil {
		return cmp.Or(c.origins["scope"], c.origins["id"], c.origins["lock"]).errorf("a path: source needs a route whose pattern has that wildcard")
	}
	if err := c.Defaults.finish(); err != nil {
		return cmp.Or(c.origins["strategy"], c.origins["scope"], whole).wrap(err)
	}
	for _, route := range routes {
		policy, defaults := route.Guard.Policy, idem.DefaultPolicy()
		timeout := cmp.Or(policy.Timeout, defaults.Timeout)
		if len(route.Guard.Lock.From) > 0 {
			timeout += max(cmp.Or(policy.Wait, defaults.Wait), 0)
		}
		longest = max(longest, timeout)
	}
	c.ShutdownTimeout = cmp.Or(c.ShutdownTimeout, longest+10*time.Second)
	return nil
}
