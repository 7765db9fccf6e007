package config

import (
	"cmp"
	"log/slog"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/internal/verify/webhook"
	"github.com/idem/idem/store/cryptstore"
)

// Setting describes one setting. Its flag, its environment variable and its field in the file are all derived from this.
type Setting struct {
	Name  string // the name of the field in the file
	Type  string // the kind of value, as the help shows it
	Usage string
	// Secret settings have no flag, since other users can see a command line.
	Secret bool

	// flag is the flag's name, if that differs from Name.
	flag string
	// only lists the strategies that use the setting. It is an error under any other. Nil sets no such limit.
	only []idemhttp.Strategy
	// Exactly one of these two functions is set, and it parses and stores the value.
	// It gets exactly one text, unless the setting is a list.
	gateway func(*Config, []string) error
	route   func(*Route, []string) error
}

// These types change how a value is written: a bool flag needs no value, and a list takes several.
const (
	BoolType = "bool"
	listType = "list"
)

// Settings returns every setting except "routes" and "outcome", which can be set only in the file.
func Settings() []Setting { return settings }

// Flag returns the flag's name, without dashes in front.
func (s Setting) Flag() string { return cmp.Or(s.flag, strings.ReplaceAll(s.Name, "_", "-")) }

// Variable returns the environment variable's name.
func (s Setting) Variable() string {
	return "IDEM_" + strings.ToUpper(strings.ReplaceAll(s.Flag(), "-", "_"))
}

// IsList reports whether the setting takes several values.
func (s Setting) IsList() bool { return s.Type == listType }

// one returns a function that parses a single value and stores it in a field.
func one[T, V any](parse func(string) (V, error), field func(*T) *V) func(*T, []string) error {
	return func(target *T, texts []string) (err error) {
		*field(target), err = parse(texts[0])
		return err
	}
}

// many returns a function that parses each item of a list and stores the list in a field.
func many[T, V any](parse func(string) (V, error), field func(*T) *[]V) func(*T, []string) error {
	return func(target *T, texts []string) (err error) {
		values := make([]V, len(texts))
		for i, text := range texts {
			values[i], err = parse(text)
			if err != nil {
				return err
			}
		}
		*field(target) = values
		return nil
	}
}

var forWebhooks = []idemhttp.Strategy{idemhttp.StrategyWebhook}

var settings = []Setting{
	{Name: "upstream", Type: "url", Usage: "the API to protect, such as http://127.0.0.1:3000",
		gateway: one(parseUpstream, func(c *Config) **url.URL { return &c.Upstream })},
	{Name: "listen", Type: "address", Usage: "where clients connect (default 127.0.0.1:8080)",
		gateway: one(parseAddress, func(c *Config) *string { return &c.Listen })},
	{Name: "store", Type: "url", Usage: "where records are kept: sqlite:PATH, memory:, redis://, postgres:// or mysql:// (default sqlite:idem.db)",
		gateway: one(storeurl.Parse, func(c *Config) *storeurl.URL { return &c.Store })},
	{Name: "lock_store", Type: "url", Usage: "where locks are kept: as for store, or zk:// (default the store)",
		gateway: one(storeurl.Parse, func(c *Config) *storeurl.URL { return &c.LockStore })},
	{Name: "encryption_keys", Type: listType, Secret: true, gateway: func(c *Config, texts []string) error {
		c.EncryptionKeys = strings.Split(strings.Join(texts, ","), ",") // a key is base64, so it holds no comma
		_, err := cryptstore.New(nil, c.EncryptionKeys...)
		return err
	}},
	{Name: "traces_url", Type: "url", Usage: "where OpenTelemetry spans are sent by OTLP, such as http://127.0.0.1:4318/v1/traces",
		gateway: one(parseHTTPURL, func(c *Config) *string { return &c.TracesURL })},
	{Name: "admin_listen", Type: "address", Usage: "the admin listener, or off (default 127.0.0.1:8081)",
		gateway: one(parseAddressOrOff, func(c *Config) *string { return &c.AdminListen })},
	{Name: "admin_token", Secret: true,
		gateway: one(parseSecret, func(c *Config) *string { return &c.AdminToken })},

	{Name: "required", flag: "require-key", Type: BoolType, Usage: "refuse a POST or PATCH that has no key, and a PUT or DELETE whose route names that method",
		route: one(parseBool, func(r *Route) *bool { return &r.Guard.Required })},
	{Name: "scope", Type: listType, Usage: "sources that give each caller its own keys, such as header:X-Account-Id",
		route: many(parseText, func(r *Route) *[]string { return &r.Guard.ScopeFrom })},
	{Name: "scope_trusted", Type: BoolType, Usage: "clients cannot forge the scope, so a retry may carry other credentials",
		route: one(parseBool, func(r *Route) *bool { return &r.Guard.ScopeTrusted })},
	{Name: "lease", Type: "duration", Usage: "how soon a crashed instance's requests count as unknown (default 30s)",
		route: one(parseDuration, func(r *Route) *time.Duration { return &r.Guard.Policy.Lease })},
	{Name: "retention", Type: "duration", Usage: "how long a response is replayed, or forever (default 24h)",
		route: one(parseDurationOrForever, func(r *Route) *time.Duration { return &r.Guard.Policy.Retention })},
	{Name: "wait", Type: "duration", Usage: "how long a request waits for its first copy or its lock, or 0 (default 5s)",
		route: one(parseWait, func(r *Route) *time.Duration { return &r.Guard.Policy.Wait })},
	{Name: "timeout", Type: "duration", Usage: "how long the upstream has for a protected request (default 60s)",
		route: one(parseDuration, func(r *Route) *time.Duration { return &r.Guard.Policy.Timeout })},
	{Name: "on_failure", Type: "hold|rerun", Usage: "whether a request may run again after a failure (default hold)",
		route: one(choice(map[string]idem.OnFailure{"hold": idem.Hold, "rerun": idem.Rerun}),
			func(r *Route) *idem.OnFailure { return &r.Guard.Policy.OnFailure })},
	{Name: "recover_url", Type: "url", Usage: "where the application says what became of a request whose outcome is unknown",
		route: one(parseHTTPURL, func(r *Route) *string { return &r.RecoverURL })},
	{Name: "keep_unknown", Type: "duration", Usage: "how long an unknown outcome blocks its key, or forever (default 30d)",
		route: one(parseDurationOrForever, func(r *Route) *time.Duration { return &r.Guard.Policy.KeepUnknown })},
	{Name: "strategy", Type: "name", Usage: "how a repeat is recognised: key, token, digest, resource, webhook or off (default key)",
		route: one(oneOf[idemhttp.Strategy](idemhttp.Strategies()), func(r *Route) *idemhttp.Strategy { return &r.Guard.Strategy })},
	{Name: "key_header", Type: "name", Usage: "the header that carries the key (default Idempotency-Key)",
		route: one(parseText, func(r *Route) *string { return &r.Guard.KeyHeader })},
	{Name: "credentials", Type: listType, Usage: "further sources that a repeat must share with the first request; naming a cookie leaves the other cookies out",
		route: notEmpty(many(parseText, func(r *Route) *[]string { return &r.Guard.Credentials }))},
	{Name: "labels", Type: listType, Usage: "sources to keep in the record, such as json:order_id",
		route: many(parseText, func(r *Route) *[]string { return &r.Guard.Labels })},
	{Name: "lock", Type: listType, Usage: "sources that name a lock, under which requests take turns, such as path:sku",
		route: many(parseText, func(r *Route) *[]string { return &r.Guard.Lock.From })},
	{Name: "fingerprint", Type: "meaning|bytes", Usage: "how requests are compared (default meaning)",
		route: one(choice(map[string]bool{"meaning": false, "bytes": true}), func(r *Route) *bool { return &r.Guard.CompareBytes })},
	{Name: "ignore", Type: listType, Usage: "fields that may differ between repeats, such as json:sent_at",
		route: many(parseText, func(r *Route) *[]string { return &r.Guard.Ignore })},
	{Name: "on_duplicate", Type: "replay|reject", Usage: "what a repeat gets (default replay, and reject for a digest)",
		route: func(r *Route, texts []string) (err error) {
			r.Guard.RejectDuplicates, err = choice(map[string]bool{"replay": false, "reject": true})(texts[0])
			r.Guard.ReplayDuplicates = !r.Guard.RejectDuplicates
			return err
		}},
	{Name: "store_cookies", Type: BoolType, Usage: "replay Set-Cookie too",
		route: one(parseBool, func(r *Route) *bool { return &r.Guard.StoreCookies })},
	{Name: "in_progress_status", Type: "number", Usage: "the status of the in-progress refusal (default 409)",
		route: one(parseCount, func(r *Route) *int { return &r.Guard.InProgressStatus })},
	{Name: "max_request_size", Type: "size", Usage: "the largest body of a protected request (default 64MiB)",
		route: one(parseSize, func(r *Route) *int64 { return &r.Guard.MaxRequestBytes })},
	{Name: "max_response_size", Type: "size", Usage: "the largest response body that is kept (default 4MiB)",
		route: one(parseSize, func(r *Route) *int64 { return &r.Guard.MaxResponseBytes })},
	{Name: "body_timeout", Type: "duration", Usage: "how long a protected request's body may take to arrive (default 60s)",
		route: one(parseDuration, func(r *Route) *time.Duration { return &r.Guard.BodyTimeout })},

	{Name: "id", Type: listType, Usage: "sources of a resource's or an event's id, such as json:order_id",
		only:  []idemhttp.Strategy{idemhttp.StrategyResource, idemhttp.StrategyWebhook},
		route: many(parseText, func(r *Route) *[]string { return &r.Guard.ID })},
	{Name: "token_lifetime", Type: "duration", Usage: "how soon a token must first be used (default 10m)", only: []idemhttp.Strategy{idemhttp.StrategyToken},
		route: one(parseDuration, func(r *Route) *time.Duration { return &r.Guard.TokenLifetime })},
	{Name: "sender", Type: "name", Usage: "whose webhooks these are, such as stripe", only: forWebhooks,
		route: one(oneOf[idemhttp.Sender](webhook.Names()), func(r *Route) *idemhttp.Sender { return &r.Guard.Webhook.Sender })},
	{Name: "secret", Type: listType, Secret: true, only: forWebhooks,
		route: many(parseSecret, func(r *Route) *[]string { return &r.Guard.Webhook.Secrets })},
	{Name: "public_key", Type: listType, Usage: "the webhook sender's public keys, or their files", only: forWebhooks,
		route: many(parsePublicKey, func(r *Route) *[]string { return &r.Guard.Webhook.PublicKeys })},
	{Name: "verify", Type: "signature|upstream", Usage: "who verifies a webhook (default signature: the gateway)", only: forWebhooks,
		route: one(choice(map[string]bool{"signature": false, "upstream": true}), func(r *Route) *bool { return &r.Guard.Webhook.VerifyUpstream })},
	{Name: "tolerance", Type: "duration", Usage: "how far a webhook's signed timestamp may be from now (default 5m)", only: forWebhooks,
		route: one(parseDuration, func(r *Route) *time.Duration { return &r.Guard.Webhook.Tolerance })},

	{Name: "jwks_url", Type: "url", Usage: "the keys that verify the JWT behind a jwt: source",
		route: one(parseText, func(r *Route) *string { return &r.Guard.JWT.KeySetURL })},
	{Name: "jwt_public_key", Type: listType, Usage: "public keys that verify it, or their files",
		route: many(parsePublicKey, func(r *Route) *[]string { return &r.Guard.JWT.PublicKeys })},
	{Name: "jwt_secret", Type: listType, Secret: true,
		route: many(parseSecret, func(r *Route) *[]string { return &r.Guard.JWT.Secrets })},
	{Name: "jwt_issuer", Type: "name", Usage: "the issuer that a JWT must name",
		route: one(parseText, func(r *Route) *string { return &r.Guard.JWT.Issuer })},
	{Name: "jwt_audience", Type: listType, Usage: "this service's names, one of which must be a JWT's audience",
		route: many(parseText, func(r *Route) *[]string { return &r.Guard.JWT.Audience })},
	{Name: "jwt_from", Type: "source", Usage: "the header or cookie that holds the JWT (default header:Authorization)",
		route: one(parseText, func(r *Route) *string { return &r.Guard.JWT.From })},

	{Name: "tls_cert", Type: "file", Usage: "serve HTTPS with this PEM certificate chain",
		gateway: one(parseText, func(c *Config) *string { return &c.TLSCert })},
	{Name: "tls_key", Type: "file", Usage: "the certificate's PEM private key",
		gateway: one(parseText, func(c *Config) *string { return &c.TLSKey })},
	{Name: "tls_client_ca", Type: "file", Usage: "require client certificates from these PEM authorities",
		gateway: one(parseText, func(c *Config) *string { return &c.TLSClientCA })},
	{Name: "upstream_ca", Type: "file", Usage: "trust these PEM authorities for an HTTPS upstream (default the system's)",
		gateway: one(parseText, func(c *Config) *string { return &c.UpstreamCA })},
	{Name: "preserve_host", Type: BoolType, Usage: "send the client's Host upstream (default true for an HTTP upstream only)",
		gateway: one(parseBool, func(c *Config) *bool { return &c.PreserveHost })},
	{Name: "trusted_proxies", Type: listType, Usage: "addresses or networks whose X-Forwarded-* headers are kept",
		gateway: many(parseNetwork, func(c *Config) *[]netip.Prefix { return &c.TrustedProxies })},
	{Name: "cors_origins", Type: listType, Usage: "origins whose pages may send keys and read refusals",
		gateway: many(parseOrigin, func(c *Config) *[]string { return &c.CORSOrigins })},
	{Name: "namespace", Type: "name", Usage: "keeps applications that share a store apart",
		gateway: one(parseText, func(c *Config) *string { return &c.Engine.Namespace })},
	{Name: "instance", Type: "name", Usage: "names this process in its records (default host:pid)",
		gateway: one(parseText, func(c *Config) *string { return &c.Engine.Instance })},
	{Name: "log_level", Type: "level", Usage: "debug (a line for each protected request), info, warn or error (default info)",
		gateway: one(choice(map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}),
			func(c *Config) *slog.Level { return &c.LogLevel })},
	{Name: "log_format", Type: "json|text", Usage: "the form of the log (default text on a terminal, else json)",
		gateway: one(choice(map[string]string{"json": "json", "text": "text"}), func(c *Config) *string { return &c.LogFormat })},
	{Name: "shutdown_timeout", Type: "duration", Usage: "how long a stop waits for requests (default the longest timeout plus 10s)",
		gateway: one(parseDuration, func(c *Config) *time.Duration { return &c.ShutdownTimeout })},

	{Name: "max_in_flight", Type: "number", Usage: "the most protected requests at once (default 100000)",
		gateway: one(parseCount, func(c *Config) *int { return &c.Engine.MaxInFlight })},
	{Name: "max_waiters", Type: "number", Usage: "the most duplicates waiting at once (default 20000)",
		gateway: one(parseCount, func(c *Config) *int { return &c.Engine.MaxWaiters })},
	{Name: "max_pending_size", Type: "size", Usage: "memory for writes that the store has not taken yet (default 256MiB)",
		gateway: one(parseSize, func(c *Config) *int64 { return &c.Engine.MaxPendingBytes })},
	{Name: "max_buffer_size", Type: "size", Usage: "memory for request and response bodies; the rest go to disk (default 256MiB)",
		gateway: one(parseSize, func(c *Config) *int64 { return &c.Defaults.Guard.Buffers.MaxMemoryBytes })},
	{Name: "max_spool_size", Type: "size", Usage: "disk for bodies that do not fit in memory, and requests over 1MiB (default 4GiB)",
		gateway: one(parseSize, func(c *Config) *int64 { return &c.Defaults.Guard.Buffers.MaxSpoolBytes })},
	{Name: "spool_dir", Type: "directory", Usage: "where those bodies go (default the system's temporary directory)",
		gateway: one(parseText, func(c *Config) *string { return &c.Defaults.Guard.Buffers.SpoolDir })},
}
