// Package storeurl opens the store that a URL names. Its errors never repeat
// more of a URL than the scheme, since the rest may hold a password.
package storeurl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/url"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/idem/idem"
	"github.com/idem/idem/store/memstore"
	"github.com/idem/idem/store/sqlitestore"
)

// Store is a store that its opener must close.
type Store interface {
	idem.Store
	io.Closer
}

// URL is a checked store URL.
type URL struct {
	// Name is safe to log.
	Name string
	// Volatile says that the records end with the process.
	Volatile bool
	Open     func(context.Context) (Store, error)
}

const known = "write memory: or sqlite:PATH"

var schemePattern = regexp.MustCompile(`^[a-z][a-z0-9+]{1,19}$`)

// Parse checks a URL without opening anything.
func Parse(text string) (URL, error) {
	scheme, rest, found := strings.Cut(text, ":")
	switch scheme = strings.ToLower(scheme); {
	case !found || !schemePattern.MatchString(scheme):
		return URL{}, errors.New("the store URL has no scheme: " + known)
	case scheme == "sqlite":
		return parseSQLite(rest)
	case scheme == "memory":
		return parseMemory(rest)
	}
	return URL{}, fmt.Errorf("there is no %q store: %s", scheme, known)
}

func parseSQLite(path string) (URL, error) {
	path = strings.TrimPrefix(path, "//")
	switch {
	case path == "":
		return URL{}, errors.New("the sqlite store needs a file: write sqlite:idem.db")
	case strings.TrimPrefix(path, "/") == ":memory:":
		return URL{}, errors.New("the sqlite store needs a file: write memory: for a store in memory")
	case strings.Contains(path, "?"):
		return URL{}, errors.New("the sqlite store takes no options: write sqlite:PATH")
	}
	return URL{Name: "sqlite:" + path, Open: func(ctx context.Context) (Store, error) { return sqlitestore.Open(ctx, path) }}, nil
}

func parseMemory(rest string) (URL, error) {
	var options memstore.Options
	if rest = strings.TrimPrefix(rest, "//"); rest != "" {
		text, found := strings.CutPrefix(rest, "?max_size=")
		text, _ = url.QueryUnescape(text) // a bad escape leaves nothing to parse
		size, err := humanize.ParseBytes(text)
		if !found || err != nil || size == 0 || size > math.MaxInt64 {
			return URL{}, errors.New("the memory store takes one option: write memory: or memory:?max_size=2GiB")
		}
		options.MaxBytes = int64(size)
	}
	return URL{Name: "memory:", Volatile: true, Open: func(context.Context) (Store, error) { return memstore.New(options), nil }}, nil
}
