package config_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/idem/idem/cmd/idem/internal/config"
)

// strategies holds the least that a route of each strategy needs.
var strategies = map[string]string{
	"key":      "strategy: key",
	"token":    "strategy: token",
	"digest":   "strategy: digest, scope: header:A",
	"resource": "strategy: resource, id: json:a",
	"webhook":  "strategy: webhook, sender: stripe, secret: s",
	"off":      "strategy: off",
}

const (
	protecting = "key token digest resource webhook"
	comparing  = "key token digest resource"
)

// usedBy lists, for a value of each route setting, the strategies under which it has an effect.
var usedBy = map[string]string{
	"required: true":                       "key",
	"key_header: X-Request-Id":             "key",
	"token_lifetime: 1m":                   "token",
	"id: json:b":                           "resource webhook",
	"sender: stripe":                       "webhook",
	"secret: s":                            "webhook",
	"tolerance: 1m":                        "webhook",
	"verify: signature":                    "webhook",
	"scope: header:B":                      protecting,
	"scope_trusted: true":                  "digest", // the only one here that has a scope
	"credentials: header:B":                comparing,
	"ignore: json:b":                       comparing,
	"fingerprint: bytes":                   comparing,
	"store_cookies: true":                  "key token resource webhook",
	"keep_unknown: 1d":                     "key token resource webhook",
	"in_progress_status: 410":              comparing,
	"labels: json:b":                       protecting,
	"on_duplicate: reject":                 protecting,
	"on_failure: rerun":                    protecting,
	"recover_url: http://127.0.0.1:3000/r": protecting,
	"retention: 40d":                       protecting,
	"lease: 5s":                            protecting,
	"wait: 1s":                             protecting,
	"timeout: 5s":                          protecting,
	"max_request_size: 1MiB":               protecting,
	"max_response_size: 1MiB":              protecting,
	"body_timeout: 5s":                     protecting,
	"outcome: {from: json:c, release: 1}":  protecting,
	"lock: json:b":                         protecting + " off",
	"jwks_url: https://keys.example":       "",
	"jwt_issuer: a":                        "",
	"jwt_audience: a":                      "",
	"jwt_from: cookie:a":                   "",
}

// routeWith returns a route of the strategy with one more setting, which replaces one of the same name.
func routeWith(match, strategy, setting string) string {
	name, _, _ := strings.Cut(setting, " ")
	base := slices.DeleteFunc(strings.Split(strategies[strategy], ", "), func(other string) bool { return strings.HasPrefix(other, name) })
	return "- {match: " + match + ", " + strings.Join(append(base, setting), ", ") + "}\n"
}

func TestRouteSettingWorksOrIsRefusedByName(t *testing.T) {
	for setting, users := range usedBy {
		name, _, _ := strings.Cut(setting, " ")
		for strategy := range strategies {
			_, err := load(t, upstream+"routes:\n"+routeWith("POST /a", strategy, setting), nil)
			used := slices.Contains(strings.Fields(users), strategy)
			if used && err != nil || !used && (err == nil || !strings.Contains(err.Error(), ":3: "+name)) {
				t.Errorf("%s under %s gave %v", setting, strategy, err)
			}
			if _, err := load(t, upstream+"routes:\n"+routeWith("GET /a", strategy, setting), nil); err == nil || !strings.Contains(err.Error(), "always pass through") {
				t.Errorf("%s under %s on a GET gave %v", setting, strategy, err)
			}
		}
	}
}

func TestDefaultThatSomeRoutesDoNotUseIsNoError(t *testing.T) {
	routes := "routes:\n- {match: GET /read, strategy: off}\n"
	for strategy, settings := range strategies {
		routes += "- {match: POST /" + strategy + ", " + settings + "}\n"
	}
	for setting, users := range usedBy {
		c, err := load(t, upstream+setting+"\n"+routes, nil)
		if (err == nil) != (users != "") {
			t.Errorf("%s gave %v", setting, err)
		} else if err == nil && slices.ContainsFunc(c.AllRoutes(), func(route *config.Route) bool { return route.Guard.Validate() != nil }) {
			t.Errorf("with %s a route has options that a guard refuses", setting)
		}
	}
}

func TestSettingThatNothingUsesIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"strategy: token\nrequired: true":                                                    "3: required: this has no effect, since the strategy is token",
		"strategy: off\nretention: 7d":                                                       "3: retention: this has no effect",
		"strategy: off\noutcome: {from: json:c, release: 1}":                                 "3: outcome: this has no effect",
		"strategy: digest\nscope: header:A\nkeep_unknown: 1d":                                "4: keep_unknown: this has no effect",
		"on_duplicate: reject\nstore_cookies: true":                                          "3: store_cookies: this has no effect",
		"scope: header:A\nscope_trusted: true\ncredentials: header:B":                        "4: credentials: this has no effect",
		"scope: jwt:sub\njwks_url: https://keys.example\nscope_trusted: false":               "4: scope_trusted: this has no effect",
		"upstream_ca: ca.pem":                                                                "2: upstream_ca: this has no effect",
		"scope: tls:client-certificate":                                                      "2: scope: tls:client-certificate is never read",
		"credentials: tls:client-certificate":                                                "2: credentials: tls:client-certificate is never read",
		"labels: path:id\nroutes:\n- match: POST /a":                                         "2: labels: path:id is never read",
		"routes:\n- {match: POST /a, credentials: path:id}":                                  "3: credentials: path:id is never read",
		"routes:\n- match: GET /a":                                                           "3: match: this route protects nothing",
		"routes:\n- {match: HEAD /a, strategy: token}":                                       "3: strategy: this route protects nothing",
		"routes:\n- match: POST /_idem/tokens":                                               "3: match: this route has no effect",
		"routes:\n- {match: /a, strategy: off, lock: json:a, retention: 7d}":                 "3: retention: this has no effect",
		"routes:\n- {match: /a, strategy: off, lock: json:a, wait: 1s, lease: 5s}":           "",
		"routes:\n- {match: /a, strategy: off, required: false, scope: []}":                  "",
		"scope: header:A\nscope_trusted: true\ncredentials: cookie:sid\nstore_cookies: true": "",
		"strategy: token\nkey_header: X-Client-Token":                                        "",
		"scope: header:A\nscope_trusted: true\ncredentials: header:a":                        "",
	} {
		_, err := load(t, upstream+text, nil)
		if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestFlagMaySwitchOffWhatTheFileSetsUp(t *testing.T) {
	const file = upstream + "retention: 7d\nroutes:\n- {match: POST /a, required: true}\n"
	if _, err := load(t, file, nil, "IDEM_STRATEGY=off"); err != nil {
		t.Error(err)
	}
	if _, err := load(t, file, nil, "IDEM_STRATEGY=off", "IDEM_REQUIRE_KEY=true"); err == nil || !strings.HasPrefix(err.Error(), "IDEM_REQUIRE_KEY: this has no effect") {
		t.Errorf("got %v", err)
	}
}
