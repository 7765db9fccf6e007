package config

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/lock"
)

// Input holds the flags, the environment and the file that the settings are read from.
type Input struct {
	// Flags holds the values of the flags that were given, by flag name.
	Flags map[string][]string
	// Environment holds NAME=value pairs, as os.Environ returns them.
	Environment []string
	// File is the path of the YAML file. If it is empty, the variable IDEM_CONFIG may name the file.
	File string
	// LockName is the name of the lock whose store LoadLocks finds.
	LockName string
}

// Load reads and checks the settings. It opens only the YAML file and the files of public keys.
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

// LoadPartial reads the settings for a command that needs only some of them. It checks
// each setting by itself, and does not require that they describe a whole gateway.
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
	}
	if c.Store.Name == "" {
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

// LoadLocks returns the store and the options with which a command takes a lock.
// With those options the command does not wait for a busy lock, unless the setting "wait" is given.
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
	if err == nil {
		// If the store is a gateway's, LocateStores has already found its file, and this changes nothing.
		c.Store, err = c.Store.Locate(storeurl.User{Notes: c.notesDir(), Name: "lock " + c.Engine.Namespace, Instance: input.LockName, OnlyLocks: true})
	}
	policy := c.Defaults.Guard.Policy
	return c.Store, lock.Options{Namespace: c.Engine.Namespace, Policy: lock.Policy{Wait: cmp.Or(policy.Wait, idem.NoWait), Lease: policy.Lease}}, err
}

// read applies the file, the variables and the flags, and checks each setting by itself. It also
// returns the origin to report for an error that belongs to no single setting: the file, if there is one.
func read(input Input) (_ *Config, whole origin, err error) {
	variables := map[string]string{}
	for _, pair := range input.Environment {
		name, text, _ := strings.Cut(pair, "=")
		variables[name] = text
	}
	c := &Config{Listen: "127.0.0.1:8080", AdminListen: "127.0.0.1:8081", origins: map[string]origin{}, variables: variables}
	var file yamlFile
	if path := cmp.Or(input.File, variables[fileVariable]); path != "" {
		whole = origin{place: path, inFile: true}
		err = file.load(c, path, variables)
		// Abs fails only without a working directory. A relative store is then refused, so fileDir is not needed.
		c.fileDir, _ = filepath.Abs(filepath.Dir(path))
	}
	if err == nil {
		err = c.applyOverrides(variables, input.Flags)
	}
	if err == nil { // the routes come last, since they inherit from the file, the variables and the flags
		err = file.loadRoutes(c)
	}
	return c, whole, err
}

const fileVariable = "IDEM_CONFIG"

// applyOverrides applies each flag that was given, or else the variable of the same setting.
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
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if !strings.HasPrefix(name, "IDEM_") || slices.Contains(known, name) {
			continue
		}
		// A misspelt IDEM_STORE would silently give the default store. Any other unknown variable is only
		// a warning, because Kubernetes sets IDEM_PORT and the like for a service named idem.
		if isMisspelling(name, known) {
			return origin{place: name}.errorf("this is not a setting%s: correct the variable, or unset it", suggest(name, known))
		}
		c.Warnings = append(c.Warnings, "the variable "+name+" is not a setting, and is ignored"+suggest(name, known))
	}
	slices.Sort(c.Warnings)
	return nil
}

// apply parses one setting, and stores it in the route or, for a setting of the whole gateway, in c.
func (c *Config) apply(s Setting, route *Route, texts []string, from origin) error {
	for i := range texts {
		texts[i] = strings.TrimSpace(texts[i])
		if texts[i] == "" {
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
	// The route is validated after each setting, so that an error names the setting at fault. A mismatch
	// between two settings is ignored here, because a later setting may still resolve it.
	err := route.Guard.Validate()
	if _, early := errors.AsType[httpsyntax.Mismatch](err); early {
		return nil
	}
	return from.wrap(err)
}
