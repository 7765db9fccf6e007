// Package storeurl opens the store that a URL names. Its errors never repeat
// a part of a URL that could hold a password.
package storeurl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/idem/idem"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/lock/zklock"
	"github.com/idem/idem/store/memstore"
	"github.com/idem/idem/store/mysqlstore"
	"github.com/idem/idem/store/pgstore"
	"github.com/idem/idem/store/redisstore"
	"github.com/idem/idem/store/sqlitestore"
	"github.com/idem/idem/store/storekit"
)

// Store is an open store for records and locks. Whoever opened it must close it.
type Store interface {
	idem.Store
	Locks
}

// Locks is an open back end for locks. Whoever opened it must close it.
type Locks interface {
	lock.Backend
	io.Closer
}

// URL is a store URL that [Parse] has checked.
type URL struct {
	// Name describes the store without its password, so it is safe to log.
	Name string
	// Volatile says that the records are lost when the process ends.
	Volatile bool
	// Open opens the store. It is nil for a store that keeps only locks, as ZooKeeper does.
	Open func(context.Context, *slog.Logger) (Store, error)
	// Schema is the SQL that creates the store's tables, if it has any.
	Schema string
	// Notice, if set, tells the user that Locate has chosen a file outside the working directory.
	Notice string

	// file is a SQLite store's absolute path, and relative is its path as written, if that was not absolute.
	file, relative string
	openLocks      func(context.Context) (Locks, error)
}

// OpenLocks opens the store as a back end for locks.
func (u URL) OpenLocks(ctx context.Context, log *slog.Logger) (Locks, error) {
	if u.Open == nil {
		return u.openLocks(ctx)
	}
	return u.Open(ctx, log)
}

const known = "write sqlite:PATH, memory:, or a redis://, postgres:// or mysql:// URL"

var (
	schemePattern = regexp.MustCompile(`^[a-z][a-z0-9+]{1,19}$`)
	redisPattern  = regexp.MustCompile(`^rediss?(\+cluster|\+sentinel)?$`)
)

// Parse checks a URL without opening anything.
func Parse(text string) (URL, error) {
	scheme, rest, found := strings.Cut(text, ":")
	scheme = strings.ToLower(scheme)
	switch {
	case !found || !schemePattern.MatchString(scheme):
		return URL{}, errors.New("the store URL has no scheme: " + known)
	case scheme == "sqlite":
		return parseSQLite(rest)
	case scheme == "memory":
		return parseMemory(rest)
	case redisPattern.MatchString(scheme):
		return parseServer(text, "", func(ctx context.Context, log *slog.Logger) (Store, error) {
			return redisstore.Open(ctx, text, redisstore.Options{Logger: log})
		})
	case scheme == "postgres" || scheme == "postgresql":
		return parseServer(text, pgstore.Schema(), func(ctx context.Context, log *slog.Logger) (Store, error) {
			return pgstore.Open(ctx, text, pgstore.Options{Logger: log})
		})
	case scheme == "mysql" || scheme == "mariadb":
		return parseServer(text, mysqlstore.Schema(), func(ctx context.Context, log *slog.Logger) (Store, error) {
			return mysqlstore.Open(ctx, text, mysqlstore.Options{Logger: log})
		})
	case scheme == "zk":
		u, err := parseServer(text, "", nil)
		u.openLocks = func(ctx context.Context) (Locks, error) { return zklock.Open(ctx, text) }
		return u, err
	}
	return URL{}, fmt.Errorf("there is no %q store: %s", scheme, known)
}

func parseServer(text, schema string, open func(context.Context, *slog.Logger) (Store, error)) (URL, error) {
	u, err := storekit.ParseURL(text)
	return URL{Name: u.Name(), Schema: schema, Open: open}, err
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
	file, err := filepath.Abs(path)
	if err != nil {
		return URL{}, fmt.Errorf("the sqlite store's path is relative, and the working directory cannot be found: %w", err)
	}
	u := sqliteAt(file)
	if !filepath.IsAbs(path) {
		u.relative = filepath.Clean(path)
	}
	return u, nil
}

func sqliteAt(file string) URL {
	return URL{Name: "sqlite:" + file, Schema: sqlitestore.Schema(), file: file, Open: func(ctx context.Context, _ *slog.Logger) (Store, error) {
		return sqlitestore.Open(ctx, file)
	}}
}

func parseMemory(rest string) (URL, error) {
	var options memstore.Options
	rest = strings.TrimPrefix(rest, "//")
	if rest != "" {
		text, found := strings.CutPrefix(rest, "?max_size=")
		text, _ = url.QueryUnescape(text) // a bad escape gives "", which is refused below
		size, err := humanize.ParseBytes(text)
		if !found || err != nil || size == 0 || size > math.MaxInt64 {
			return URL{}, errors.New("the memory store takes one option: write memory: or memory:?max_size=2GiB")
		}
		options.MaxBytes = int64(size)
	}
	return URL{Name: "memory:", Volatile: true, Open: func(context.Context, *slog.Logger) (Store, error) {
		return memstore.New(options), nil
	}}, nil
}
