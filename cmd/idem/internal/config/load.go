package config

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/lock"
)

// Input is what settings are read from.
type Input struct {
	// Flags holds the values of the flags that were given, by flag name.
	Flags map[string][]string
	// Environment is as os.Environ returns it.
	Environment []string
	// File is the YAML file; if empty, IDEM_CONFIG names it.
	File string
	// LockName is the lock that LoadLocks finds the store for.
	LockName string
}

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

// LoadPartial returns the settings for a command that needs only some, each checked by itself.
func LoadPartial(input Input) (*Config, error) {
	c, _, err := read(input)
	if err != nil {
		return nil, err
	}
	return c, c.LocateStores()
}

// LoadStore returns the store that the settings name, for commands that need no gateway.
func LoadStore(input Input) (storeurl.URL, error) {
	c, whole, err := read(input)
	if err != nil {
		return storeurl.URL{}, err
	} else if c.Store.Name == "" {
		return c.Store, whole.wrap(errNoStore)
	}
	err = cmp.Or(c.checkKeepsRecords(), c.LocateStores())
	return c.Store, err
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
	err = c.LocateStores()
	if input.Flags["store"] == nil && c.LockStore.Name != "" {
		c.Store = c.LockStore
	} else if c.Store.Name == "" {
		err = whole.wrap(errNoStore)
	}
	if err == nil { // which changes nothing if the store is a gateway's, and located already
		c.Store, err = c.Store.Locate(storeurl.User{Notes: c.notesDir(), Name: "lock " + c.Engine.Namespace, Instance: input.LockName, OnlyLocks: true})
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
	c := &Config{Listen: "127.0.0.1:8080", AdminListen: "127.0.0.1:8081", origins: map[string]origin{}, variables: variables}
	var file yamlFile
	if path := cmp.Or(input.File, variables[fileVariable]); path != "" {
		whole, err = origin{place: path, inFile: true}, file.load(c, path, variables)
		c.fileDir, _ = filepath.Abs(filepath.Dir(path)) // without a working directory, no relative store is accepted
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
	if _, early := errors.AsType[httpsyntax.Mismatch](err); early {
		return nil
	}
	return from.wrap(err)
}
