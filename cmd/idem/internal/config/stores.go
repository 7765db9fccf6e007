package config

import (
	"cmp"
	"net"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/internal/storeurl"
)

const defaultStore = "sqlite:idem.db"

// LocateStores finds the SQLite files that this gateway has used before, so that a start from another directory
// keeps its records. That matters for the default store and for a relative path. A gateway is
// recognised by its upstream, so LocateStores does nothing if no upstream is set.
func (c *Config) LocateStores() error {
	if c.Upstream == nil {
		return nil
	}
	for setting, store := range map[string]*storeurl.URL{"store": &c.Store, "lock_store": &c.LockStore} {
		who := storeurl.User{Notes: c.notesDir(), Name: c.api(), Instance: c.Listen}
		if c.origins[setting].inFile {
			who.Beside = c.fileDir
		}
		located, err := store.Locate(who)
		if err != nil {
			return err
		}
		*store = located
		if located.Notice != "" {
			c.Warnings = append(c.Warnings, located.Notice)
		}
	}
	return nil
}

// api returns a name for the API whose records the gateway keeps. Different spellings
// of one upstream, such as localhost:3000 and 127.0.0.1:3000, give the same name.
func (c *Config) api() string {
	u := c.Upstream
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	address := net.JoinHostPort(strings.ToLower(u.Hostname()), port)
	if httpsyntax.IsLoopback(address) {
		address = "localhost:" + port
	}
	return "gateway " + address + strings.TrimSuffix(u.EscapedPath(), "/") + " " + c.Engine.Namespace
}

// notesDir returns the directory of the notes that say where each SQLite file is, or "" if there is no home directory.
// It follows the XDG Base Directory Specification. Without HOME it uses the account's home directory: a service
// that systemd starts as root has no HOME, and must still find the notes of an earlier start from a shell.
func (c *Config) notesDir() string {
	if state := c.variables["XDG_STATE_HOME"]; filepath.IsAbs(state) {
		return filepath.Join(state, "idem", "stores")
	}
	home := c.variables["HOME"]
	if !filepath.IsAbs(home) {
		account, err := user.Current()
		if err != nil || !filepath.IsAbs(account.HomeDir) {
			return ""
		}
		home = account.HomeDir
	}
	return filepath.Join(home, ".local", "state", "idem", "stores")
}
