package config_test

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/idem/idem"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/internal/testkit"
)

func load(t *testing.T, file string, flags map[string][]string, environment ...string) (*config.Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "idem.yaml")
	testkit.Check(os.WriteFile(path, []byte(file), 0o600))
	return config.Load(config.Input{File: path, Flags: flags, Environment: environment})
}

const upstream = "upstream: http://127.0.0.1:3000\n"

func TestDefaults(t *testing.T) {
	c := testkit.Must(load(t, upstream, nil))
	if c.Listen != "127.0.0.1:8080" || c.AdminListen != "127.0.0.1:8081" || c.Store.Name != "sqlite:"+testkit.Must(filepath.Abs("idem.db")) ||
		c.ShutdownTimeout != 70*time.Second || !c.PreserveHost || !reflect.ValueOf(c.Defaults).IsZero() || c.Warnings != nil {
		t.Fatalf("got %+v", c)
	}
}

func TestFlagBeatsVariableBeatsFileAndARouteBeatsThemAll(t *testing.T) {
	c := testkit.Must(load(t, `
routes:
  - match: POST /a
    timeout: 2m
    scope: []
  - match: POST /b
upstream: http://file.example
lease: 1s
timeout: 1s
wait: 1s
scope_trusted: true
`, map[string][]string{"timeout": {"3s"}, "scope": {"header:A, header:B", "header:C"}},
		"IDEM_TIMEOUT=2s", "IDEM_LEASE=2s", "IDEM_REQUIRE_KEY=true", "IDEM_PORT=tcp://10.0.0.1:8080"))
	a, b := c.Routes[0].Guard, c.Routes[1].Guard
	if b.Policy != (idem.Policy{Timeout: 3 * time.Second, Lease: 2 * time.Second, Wait: time.Second}) || !b.Required || !b.ScopeTrusted || len(b.ScopeFrom) != 3 {
		t.Errorf("the inherited settings are %+v", b)
	}
	if a.Policy.Timeout != 2*time.Minute || a.ScopeTrusted || len(a.ScopeFrom) != 0 || c.ShutdownTimeout != 130*time.Second {
		t.Errorf("the route's own settings are %+v", a)
	}
	if len(c.Warnings) != 1 || !strings.Contains(c.Warnings[0], "the variable IDEM_PORT is not a setting") {
		t.Errorf("the warnings are %q", c.Warnings)
	}
}

func TestRoutesOwnScopeDoesNotInheritTrustInAnother(t *testing.T) {
	const routes = "scope_trusted: true\nroutes:\n- {match: /a, scope: query:id}\n- {match: /b, scope_trusted: true, scope: query:id}\n"
	for defaults, want := range map[string]bool{"scope: header:X-Account\n": false, "": true} {
		c := testkit.Must(load(t, upstream+defaults+routes, nil))
		if c.Routes[0].Guard.ScopeTrusted != want || !c.Routes[1].Guard.ScopeTrusted {
			t.Errorf("with %q the routes are %+v", defaults, c.Routes)
		}
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30s": 30 * time.Second, "24H": 24 * time.Hour, "7d": 168 * time.Hour, "1d12h": 36 * time.Hour, "0.5 d": 12 * time.Hour, "Forever": idem.Forever,
	} {
		if got := testkit.Must(load(t, upstream+"retention: "+text, nil)).Defaults.Guard.Policy.Retention; got != want {
			t.Errorf("%s is %v", text, got)
		}
	}
	for _, text := range []string{"0", "0s"} {
		if got := testkit.Must(load(t, upstream+"wait: "+text, nil)).Defaults.Guard.Policy.Wait; got != idem.NoWait {
			t.Errorf("a wait of %s is %v", text, got)
		}
	}
}

func TestVariablesInTheFile(t *testing.T) {
	c := testkit.Must(load(t, upstream+"# ${IN_A_COMMENT}\nnamespace: ${A}-${B:-b}-$${C}-$D\n", nil, "A=x\nrequired: true # ${B}"))
	if want := "x\nrequired: true # ${B}-b-${C}-$D"; c.Engine.Namespace != want || c.Defaults.Guard.Required {
		t.Fatalf("got %q", c.Engine.Namespace)
	}
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	const clean = upstream + "on_failure: rerun\nroutes:\n  - match: POST /a\n    required: true\n  - match: PUT /b\n    required: true\n"
	want := testkit.Must(load(t, clean, nil)).AllRoutes()
	for name, text := range map[string]string{
		"BOM":         "\ufeff" + clean,
		"CRLF":        strings.ReplaceAll("# note\n"+clean, "\n", "\r\n"),
		"UTF-16":      testkit.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
		"blank lines": "\n---\n" + strings.ReplaceAll(clean, "\n", "  \n\n") + "...\n",
		"letter case": strings.NewReplacer("on_failure: rerun", "On-Failure: RERUN", "POST ", "post  ", "true", "Yes").Replace(clean),
		"JSON":        `{"upstream":"http://127.0.0.1:3000","on_failure":"rerun","routes":[{"match":"POST /a","required":true},{"match":"PUT /b","required":true}]}`,
		"anchors":     upstream + "on_failure: >-\n  rerun\nroutes:\n  - &a\n    match: POST /a\n    required: true\n  - match: PUT /b\n    <<: *a\n",
	} {
		if c, err := load(t, text, nil); err != nil || !reflect.DeepEqual(c.AllRoutes(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWebhookRouteShedsWhatIsMeantForAnAPI(t *testing.T) {
	c := testkit.Must(load(t, upstream+`
retention: 2h
scope: [header:Host, header:Account]
on_failure: hold
jwks_url: https://keys.example
scope_trusted: true
on_duplicate: reject
secret: [old, new]
routes:
  - {match: POST /a, strategy: webhook, sender: Stripe}
  - {match: POST /b, strategy: webhook, sender: github, verify: upstream, retention: 2h, scope: "header:Host"}
  - {match: POST /c, strategy: digest}
  - {match: POST /d, strategy: resource, id: "jwt:order", jwt_secret: "${KEY}"}
  - {match: POST /e, strategy: webhook, sender: standard, on_failure: hold, public_key: whpk_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=}
`, nil, "KEY="+strings.Repeat("k", 32), "IDEM_SECRET=a,b"))
	a, b := c.Routes[0].Guard, c.Routes[1].Guard
	if c.Routes[3].Guard.JWT.KeySetURL != "" || c.Routes[4].Guard.Webhook.Secrets != nil {
		t.Error("a route with keys of its own trusts others")
	}
	if a.Policy.Retention != 31*24*time.Hour || len(a.ScopeFrom) != 1 || a.RejectDuplicates || len(a.Webhook.Secrets) != 1 {
		t.Errorf("the inherited settings are %+v", a)
	}
	if b.Policy.Retention != 2*time.Hour || len(b.ScopeFrom) != 1 || b.Webhook.Secrets != nil || c.Defaults.Guard.Webhook.Secrets != nil {
		t.Errorf("the route's own settings are %+v", b)
	}
	if all := strings.Join(c.Warnings, "\n"); len(c.Warnings) != 4 || !regexp.MustCompile(`(?s)/a" inherits on_failure.*/c" inherits a retention of over.*/d" inherits a retention of under`).MatchString(all) {
		t.Errorf("the warnings are %q", c.Warnings)
	}
}

func TestFaultInTheFileNamesItsLineAndCause(t *testing.T) {
	const route = "routes:\n  - match: POST /a\n    "
	const hook = route + "strategy: webhook\n    "
	for text, want := range map[string]string{
		"retenton: 1h":                       "2: retenton: unknown setting (did you mean retention?)",
		"require_key: true":                  "2: require_key: in the file this setting is called required",
		"# a\r\n# b\r\n\r\nretention: 24":    `5: retention: "24" is not a duration`,
		"retention: 0s":                      `2: retention: "0s" is not a positive duration (for no limit, write forever)`,
		"retention: 6M":                      "minutes or months",
		"retention:":                         "2: retention: the value is empty",
		"retention: [1h]":                    "2: retention: expected a single value",
		"lease: 1ms":                         "2: lease: lease is 1ms",
		"timeout: forever":                   "2: timeout:",
		"store: ${UNSET}":                    "2: store: the variable UNSET is not set",
		"store: ${oops":                      "2: store: a variable is written as",
		"store: mongodb://u:hunter2@db":      `2: store: there is no "mongodb" store`,
		"store: u:hunter2@db":                "2: store: the store URL has no scheme",
		"store: 'sqlite:'":                   "2: store: the sqlite store needs a file",
		"store: sqlite:a.db?_pragma=x":       "takes no options",
		"store: memory:?size=1":              "takes one option",
		"admin_token: hunter2\nlease: 'open": "3: this is not valid YAML",
		"lease: 1s\nlease: 2s":               "3: ",
		"lease: 1s\nLease: 2s":               "3: lease is set twice",
		"---\nlease: 1s":                     "3: a second YAML document",
		"listen: 8080":                       `2: listen: "8080" is not an address`,
		"listen: 0.0.0.0:8080":               "2: listen: a gateway that listens beyond loopback must name its store",
		"admin_listen: ':8081'":              "2: admin_listen: an admin listener beyond loopback needs admin_token",
		"tls_cert: a.pem":                    "2: tls_cert: tls_key is missing",
		"max_request_size: 1,5MB":            "is not a size",
		"credentials: []":                    "2: credentials: the list is empty",
		"scope_trusted: true":                "2: scope_trusted: there is no scope to trust",
		"cors_origins: shop.example":         "is not an origin",
		"trusted_proxies: [lb]":              "is not an IP address",
		"match: POST /a":                     "2: match: this is in the wrong place",
		"sender: stripe":                     "2: sender: this has no effect, since no route has strategy: webhook",
		"jwks_url: https://keys.example":     "2: jwks_url: this has no effect, since no source such as jwt:sub reads a JWT",
		hook + "secret: $hunter2":            "5: secret: this looks like a variable",
		hook + "secret: ./config.go":         "5: secret: this names a file",
		hook + "sender: github\n    secret: s\n    tolerance: 1m":  "7: tolerance: this has no effect",
		hook + "sender: github\n    secret: s\n    ignore: json:a": "7: ignore: this has no effect",
		"strategy: digest":                                                 "2: strategy: the digest strategy needs a scope",
		"scope: jwt:sub":                                                   "2: scope: the source jwt:sub needs a JWKS URL",
		"jwt_secret: hunter2":                                              "2: jwt_secret: a JWT secret has 7 bytes",
		"jwks_url: ftp://u:hunter2@keys":                                   "2: jwks_url: the JWKS URL is not",
		"jwt_from: json:token":                                             "is not a place for a JWT",
		"store: zk://u:hunter2@zk":                                         "2: store: ZooKeeper keeps only locks",
		"lock_store: zk://u:hunter2@zk":                                    "2: lock_store: this has no effect",
		"lock: path:sku":                                                   "2: lock: a path: source needs a route",
		route + "lock: sku":                                                "4: lock: \"sku\" is not a source",
		route + "strategy: off\n    lock: path:sku":                        "3: match: the lock is path:sku, but",
		"routes:\n  - match: get /a\n    lock: query:sku":                  "4: lock: this has no effect",
		"scope: xml:a/b":                                                   "is not a source",
		route + "secret: hunter2":                                          "4: secret: this has no effect under strategy key: add strategy: webhook",
		route + "strategy: resource":                                       "3: match: the resource strategy needs the source of an id",
		route + "strategy: resource\n    id: path:n":                       "3: match: the id is path:n, but",
		route + "strategy: token\n    store_cookies: false":                "5: store_cookies: a token's replay always",
		route + "strategy: digest\n    keep_unknown: 1d":                   "5: keep_unknown: this has no effect, since every record of a digest",
		hook + "sender: strype":                                            `5: sender: "strype" is not one of: alipay`,
		hook + "sender: stripe":                                            "3: match: nothing verifies this webhook",
		hook + "id: json:id":                                               "3: match: nothing verifies this webhook",
		hook + "verify: upstream":                                          "3: match: the webhook strategy needs a sender",
		hook + "id: json:id\n    secret: hunter2":                          "a secret or a public key needs a sender",
		hook + "sender: alipay\n    secret: hunter2":                       "alipay signs with a private key",
		hook + "sender: standard\n    secret: hunter2":                     "is whsec_ and base64",
		hook + "sender: alipay\n    public_key: hunter2":                   "6: public_key: this is not a public key, and cannot be read",
		hook + "sender: stripe\n    secret: hunter2\n    verify: upstream": "verified in two ways",
		"routes: POST /a":                                                  "2: routes: expected a list",
		"routes:\n  - POST /a":                                             "3: expected settings",
		"routes:\n  - required: true":                                      "3: this route has no match",
		"routes:\n  - match: POST /orders/:id":                             "3: match: \"POST /orders/:id\" is not a pattern",
		"routes:\n  - match: POST /orders/*":                               "is not a pattern",
		"routes:\n  - match: POST, PUT /a":                                 "is not an HTTP method",
		"routes:\n  - match: PSOT /a":                                      "did you mean POST",
		"routes:\n  - match: POST/a":                                       "is not a pattern",
		"routes:\n  - match: POST api/a":                                   "is not a pattern",
		"scope: path:id":                                                   "2: scope: a path: source needs a route",
		"routes:\n  - match: payments":                                     "is not a pattern",
		"routes:\n  - &a\n    <<: *a":                                      "includes itself",
		route + "scope: X-Account":                                         `4: scope: "X-Account" is not a source`,
		route + "scope: header: X-Account":                                 "4: ",
		route + "scope: path:id":                                           `3: match: the scope is path:id, but "POST /a" has no {id}`,
		route + "scope_trusted: true":                                      "4: scope_trusted: there is no scope to trust",
		route + "strategy: magic":                                          `4: strategy: "magic" is not one of: digest, key, off`,
		route + "store: 'memory:'":                                         "4: store: this setting is for the whole gateway",
		route + "outcome: {from: code, release: 1}":                        `4: outcome: "code" is not a place`,
		route + "outcome: {from: 'json:code'}":                             "4: outcome: list the codes",
		route + "outcome:\n      relase: [1]":                              "5: relase: an outcome has only",
		route + "\n  - match: post /a":                                     `5: match: "POST /a" and "POST /a" both match`,
	} {
		_, err := load(t, upstream+text, nil)
		fault, ok := errors.AsType[*config.Error](err)
		if !ok || fault.IsUsage() || !strings.Contains(err.Error(), "idem.yaml:") || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, want an error with %q", text, err, want)
		}
	}
}

func TestFaultInAFlagOrVariableNamesIt(t *testing.T) {
	for want, input := range map[string]config.Input{
		"no upstream is set":                                          {},
		"--upstream: the upstream is not an http":                     {Flags: map[string][]string{"upstream": {"localhost:3000"}}},
		"--upstream: the upstream URL can have only":                  {Flags: map[string][]string{"upstream": {"http://u:hunter2@api"}}},
		"--upstream: the upstream is the gateway's o":                 {Flags: map[string][]string{"upstream": {"http://127.0.0.1:8080"}}},
		"IDEM_WAIT: \"soon\" is not a duration":                       {Environment: []string{"IDEM_WAIT=soon"}},
		"IDEM_STOR: this is not a setting (did you mean IDEM_STORE?)": {Environment: []string{"IDEM_STOR=redis://db"}},
		"IDEM_RETENTON: this is not a setting":                        {Environment: []string{"IDEM_RETENTON=1h"}},
		"IDEM_STORE: the value is empty":                              {Environment: []string{"IDEM_STORE="}},
	} {
		_, err := config.Load(input)
		if fault, ok := errors.AsType[*config.Error](err); !ok || !fault.IsUsage() || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
