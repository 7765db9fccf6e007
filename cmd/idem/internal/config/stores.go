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

// LocateStores gives a gateway the SQLite files that it has had so far, where the settings
// name them by a relative path or not at all. Without an upstream there is no gateway, and it does nothing.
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

// api names whose records a gateway keeps. Spellings of one upstream give one name.
func (c *Config) api() string {
	u := c.Upstream
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	address := net.JoinHostPort(strings.ToLower(u.Hostname()), port)
	if httpsyntax.IsLoopback(address) {
		address = "localhost:" + port
	}
	return "gateway " + address + strings.TrimSuffix(u.EscapedPath(), "/") + " " + c.Engine.Namespace
}

// notesDir follows the XDG Base Directory Specification. A service that systemd starts as
// root has no HOME, and must find the notes of a start by hand. It returns "" if there is no home.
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
