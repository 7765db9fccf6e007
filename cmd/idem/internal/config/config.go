// Package config reads the gateway's settings from flags, IDEM_* variables and
// a YAML file, in that order of precedence.
package config

import (
	"log/slog"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/store/cryptstore"
)

// Config holds all the settings of a gateway. [Load] returns one that has been checked.
type Config struct {
	Upstream       *url.URL
	UpstreamCA     string
	PreserveHost   bool
	Store          storeurl.URL
	EncryptionKeys []string
	TracesURL      string
	LockStore      storeurl.URL // zero if the locks are kept in Store

	Listen                       string
	TLSCert, TLSKey, TLSClientCA string
	TrustedProxies               []netip.Prefix
	CORSOrigins                  []string

	AdminListen string // empty if the admin listener is off
	AdminToken  string

	LogLevel        slog.Level
	LogFormat       string // empty leaves the choice to the command
	ShutdownTimeout time.Duration

	Engine   idem.Options
	Defaults Route
	Routes   []Route

	// Warnings describe settings that are valid but risky or ignored. The command shows them to the user.
	Warnings []string
	// origins says where each setting that was given came from.
	origins map[string]origin
	// variables holds the environment, and fileDir is the directory of the settings file.
	variables map[string]string
	fileDir   string
}

// Route says how the requests that match a pattern are treated.
type Route struct {
	Match      string
	Guard      idemhttp.Options
	RecoverURL string
}

// complete checks the settings against each other, and fills in the defaults that depend on other settings.
// An error that belongs to no single setting is reported at whole.
func (c *Config) complete(whole origin) error {
	_, named := c.origins["store"]
	switch {
	case c.Upstream == nil:
		return whole.errorf("no upstream is set: name the API to protect, as in --upstream http://127.0.0.1:3000")
	case c.Upstream.Host == c.Listen:
		return c.origins["upstream"].errorf("the upstream is the gateway's own address: change it, or --listen")
	case !named && !httpsyntax.IsLoopback(c.Listen):
		return c.origins["listen"].errorf("a gateway that listens beyond loopback must name its store, since replicas with a " +
			"file each would protect nothing: name one that they share, or for a single host add --store sqlite:/var/lib/idem/idem.db")
	case c.AdminListen != "" && c.AdminToken == "" && !httpsyntax.IsLoopback(c.AdminListen):
		return c.origins["admin_listen"].errorf("an admin listener beyond loopback needs admin_token (IDEM_ADMIN_TOKEN)")
	case c.TLSKey != "" && c.TLSCert == "":
		return c.origins["tls_key"].errorf("tls_cert is missing")
	case c.TLSCert != "" && c.TLSKey == "":
		return c.origins["tls_cert"].errorf("tls_key is missing")
	case c.TLSClientCA != "" && c.TLSCert == "":
		return c.origins["tls_client_ca"].errorf("client certificates need TLS: tls_cert and tls_key are missing")
	case c.UpstreamCA != "" && !c.callsHTTPS():
		return c.origins["upstream_ca"].errorf("this has no effect, since the upstream is not an https:// URL")
	}
	if !named {
		store, err := storeurl.Parse(defaultStore)
		if err != nil {
			return err
		}
		c.Store = store
	}
	if err := c.checkKeepsRecords(); err != nil {
		return err
	}
	if c.Store.Volatile {
		c.Warnings = append(c.Warnings, "the memory store forgets every key when this process ends, so a retry after a restart runs again")
	}
	if from, given := c.origins["lock_store"]; given && !c.HasLocks() {
		return from.errorf("this has no effect, since no route has a lock")
	}
	if c.LockStore.Volatile && !c.Store.Volatile {
		c.Warnings = append(c.Warnings, "locks in memory hold within this process alone, and not across instances")
	}
	if _, given := c.origins["preserve_host"]; !given {
		// A plain HTTP upstream is usually the application next to the gateway, which wants the public host name.
		// An HTTPS upstream is usually a service elsewhere, which answers only to its own name.
		c.PreserveHost = c.Upstream.Scheme == "http"
	}
	return c.completeRoutes(whole)
}

// callsHTTPS reports whether the upstream or any recover_url is an https:// URL.
func (c *Config) callsHTTPS() bool {
	return c.Upstream.Scheme == "https" ||
		slices.ContainsFunc(c.AllRoutes(), func(route *Route) bool { return strings.HasPrefix(strings.ToLower(route.RecoverURL), "https:") })
}

// AllRoutes returns the default route first, and then the routes of the file.
func (c *Config) AllRoutes() []*Route {
	routes := []*Route{&c.Defaults}
	for i := range c.Routes {
		routes = append(routes, &c.Routes[i])
	}
	return routes
}

// Encrypted wraps the store so that it encrypts its records. Without encryption keys it returns the store as it is.
func (c *Config) Encrypted(store idem.Store) idem.Store {
	if len(c.EncryptionKeys) == 0 {
		return store
	}
	encrypted, _ := cryptstore.New(store, c.EncryptionKeys...) // the keys were checked when they were set
	return encrypted
}

// HasLocks reports whether any request takes a lock.
func (c *Config) HasLocks() bool {
	return slices.ContainsFunc(c.AllRoutes(), func(route *Route) bool { return len(route.Guard.Lock.From) > 0 })
}
