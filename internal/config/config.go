// Package config reads the gateway's settings from flags, IDEM_* variables and
// a YAML file, in that order of precedence.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/httpcore"
	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/cryptstore"
)

// Config is everything that a gateway needs, checked.
type Config struct {
	Upstream       *url.URL
	UpstreamCA     string
	PreserveHost   bool
	Store          storeurl.URL
	EncryptionKeys []string
	TracesURL      string
	LockStore      storeurl.URL // zero for the store

	Listen                       string
	TLSCert, TLSKey, TLSClientCA string
	TrustedProxies               []netip.Prefix
	CORSOrigins                  []string

	AdminListen string // empty when off
	AdminToken  string

	LogLevel        slog.Level
	LogFormat       string // empty leaves the choice to the command
	ShutdownTimeout time.Duration

	Engine   idem.Options
	Defaults Route
	Routes   []Route

	// Warnings are for the log.
	Warnings []string
	// origins says where each setting that was given came from.
	origins map[string]origin
}

// Route says how the requests that match a pattern are treated.
type Route struct {
	Match      string
	Guard      idemhttp.Options
	RecoverURL string
}

// Input is what settings are read from.
type Input struct {
	// Flags holds the values of the flags that were given, by flag name.
	Flags map[string][]string
	// Environment is as os.Environ returns it.
	Environment []string
	// File is the YAML file; if empty, IDEM_CONFIG names it.
	File string
}

// origin is a place that a user can go and change.
type origin struct {
	place  string
	inFile bool
}

// Error is a setting that cannot be used.
type Error struct {
	origin
	err error
}

func (e *Error) Error() string {
	if e.place == "" {
		return e.err.Error()
	}
	return e.place + ": " + e.err.Error()
}

func (e *Error) Unwrap() error { return e.err }

// IsUsage reports whether the fault is in how the command was called, and not in a file.
func (e *Error) IsUsage() bool { return !e.inFile }

func (o origin) wrap(err error) error {
	if err == nil {
		return nil
	}
	return &Error{o, err}
}

func (o origin) errorf(format string, args ...any) error { return o.wrap(fmt.Errorf(format, args...)) }

// Load reads and checks the settings. It opens no file but the YAML one and those of public keys.
func Load(input Input) (*Config, error) {
	c, whole, err := read(input)
	if err == nil {
		err = c.complete(whole)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// LoadStore returns the store that the settings name, for commands that need no gateway.
func LoadStore(input Input) (storeurl.URL, error) {
	c, whole, err := read(input)
	if err != nil {
		return storeurl.URL{}, err
	} else if c.Store.Name == "" {
		return c.Store, whole.wrap(errNoStore)
	}
	return c.Store, c.checkKeepsRecords()
}

var errNoStore = errors.New("no store is set: name it, as in --store postgres://USER@HOST/DATABASE")

func (c *Config) checkKeepsRecords() error {
	if c.Store.Open == nil {
		return c.origins["store"].errorf("ZooKeeper keeps only locks: name it as lock_store, and another store for the records")
	}
	return nil
}

// LoadLocks returns where and how a command takes a lock. It does not wait unless the settings say so.
func LoadLocks(input Input) (storeurl.URL, lock.Options, error) {
	c, whole, err := read(input)
	if err != nil {
		return storeurl.URL{}, lock.Options{}, err
	}
	if input.Flags["store"] == nil && c.LockStore.Name != "" {
		c.Store = c.LockStore
	} else if c.Store.Name == "" {
		err = whole.wrap(errNoStore)
	}
	policy := c.Defaults.Guard.Policy
	return c.Store, lock.Options{Namespace: c.Engine.Namespace, Policy: lock.Policy{Wait: cmp.Or(policy.Wait, idem.NoWait), Lease: policy.Lease}}, err
}

// read also returns the origin for a fault that no one setting has.
func read(input Input) (_ *Config, whole origin, err error) {
	variables := map[string]string{}
	for _, pair := range input.Environment {
		name, text, _ := strings.Cut(pair, "=")
		variables[name] = text
	}
	c := &Config{Listen: "127.0.0.1:8080", AdminListen: "127.0.0.1:8081", origins: map[string]origin{}}
	var file yamlFile
	if path := cmp.Or(input.File, variables[fileVariable]); path != "" {
		whole, err = origin{place: path, inFile: true}, file.load(c, path, variables)
	}
	if err == nil {
		err = c.applyOverrides(variables, input.Flags)
	}
	if err == nil { // routes come last, since they inherit from all three
		err = file.loadRoutes(c)
	}
	return c, whole, err
}

const fileVariable = "IDEM_CONFIG"

func (c *Config) applyOverrides(variables map[string]string, flags map[string][]string) error {
	known := []string{fileVariable}
	for _, s := range settings {
		known = append(known, s.Variable())
		texts, from := flags[s.Flag()], origin{place: "--" + s.Flag()}
		if text, found := variables[s.Variable()]; found && texts == nil {
			texts, from = []string{text}, origin{place: s.Variable()}
		}
		if texts == nil {
			continue
		}
		if s.Type == listType && !s.Secret { // a secret may have a comma in it
			texts = strings.Split(strings.Join(texts, ","), ",")
		}
		if err := c.apply(s, &c.Defaults, texts, from); err != nil {
			return err
		}
	}
	// Not an error: Kubernetes sets IDEM_PORT and the like for a service named idem.
	for name := range variables {
		if strings.HasPrefix(name, "IDEM_") && !slices.Contains(known, name) {
			c.Warnings = append(c.Warnings, "the variable "+name+" is not a setting, and is ignored"+suggest(name, known))
		}
	}
	slices.Sort(c.Warnings)
	return nil
}

func (c *Config) apply(s Setting, route *Route, texts []string, from origin) error {
	for i := range texts {
		if texts[i] = strings.TrimSpace(texts[i]); texts[i] == "" {
			return from.errorf("the value is empty: give one, or leave the setting out")
		}
	}
	if route == &c.Defaults {
		c.origins[s.Name] = from
	}
	if s.gateway != nil {
		return from.wrap(s.gateway(c, texts))
	}
	if err := s.route(route, texts); err != nil {
		return from.wrap(err)
	}
	// Checked after each setting, so that the error names the one at fault. How they go together has to wait.
	err := route.Guard.Validate()
	if _, early := errors.AsType[httpcore.Mismatch](err); early {
		return nil
	}
	return from.wrap(err)
}

// complete fills in what follows from other settings, and checks them against each other.
func (c *Config) complete(whole origin) error {
	_, named := c.origins["store"]
	switch {
	case c.Upstream == nil:
		return whole.errorf("no upstream is set: name the API to protect, as in --upstream http://127.0.0.1:3000")
	case c.Upstream.Host == c.Listen:
		return c.origins["upstream"].errorf("the upstream is the gateway's own address: change it, or --listen")
	case !named && !httpcore.IsLoopback(c.Listen):
		return c.origins["listen"].errorf("a gateway that listens beyond loopback must name its store, since replicas with a " +
			"file each would protect nothing: name one that they share, or for a single host add --store sqlite:idem.db")
	case c.AdminListen != "" && c.AdminToken == "" && !httpcore.IsLoopback(c.AdminListen):
		return c.origins["admin_listen"].errorf("an admin listener beyond loopback needs admin_token (IDEM_ADMIN_TOKEN)")
	case c.TLSKey != "" && c.TLSCert == "":
		return c.origins["tls_key"].errorf("tls_cert is missing")
	case c.TLSCert != "" && c.TLSKey == "":
		return c.origins["tls_cert"].errorf("tls_key is missing")
	case c.TLSClientCA != "" && c.TLSCert == "":
		return c.origins["tls_client_ca"].errorf("client certificates need TLS: tls_cert and tls_key are missing")
	}
	if !named {
		c.Store, _ = storeurl.Parse("sqlite:idem.db")
	} else if err := c.checkKeepsRecords(); err != nil {
		return err
	}
	if c.Store.Volatile {
		c.Warnings = append(c.Warnings, "the memory store forgets every key when this process ends, so a retry after a restart runs again")
	}
	if from, given := c.origins["lock_store"]; given && !c.HasLocks() {
		return from.errorf("this has no effect, since no route has a lock")
	} else if c.LockStore.Volatile && !c.Store.Volatile {
		c.Warnings = append(c.Warnings, "locks in memory hold within this process alone, and not across instances")
	}
	if _, given := c.origins["preserve_host"]; !given {
		// A sidecar wants the public name. A service elsewhere answers only to its own.
		c.PreserveHost = c.Upstream.Scheme == "http"
	}
	return c.completeRoutes(whole)
}

// AllRoutes returns the defaults and then the routes.
func (c *Config) AllRoutes() []*Route {
	routes := []*Route{&c.Defaults}
	for i := range c.Routes {
		routes = append(routes, &c.Routes[i])
	}
	return routes
}

// Encrypted returns the store behind the encryption keys, if there are any.
func (c *Config) Encrypted(store idem.Store) idem.Store {
	if len(c.EncryptionKeys) == 0 {
		return store
	}
	encrypted, _ := cryptstore.New(store, c.EncryptionKeys...) // checked when they were set
	return encrypted
}

// LoadPartial returns the settings for a command that needs only some, each checked by itself.
func LoadPartial(input Input) (*Config, error) {
	c, _, err := read(input)
	return c, err
}

// HasLocks reports whether any request takes a lock.
func (c *Config) HasLocks() bool {
	return slices.ContainsFunc(c.AllRoutes(), func(route *Route) bool { return len(route.Guard.Lock.From) > 0 })
}
