package storekit

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// URL is the address of a database, in the form scheme://user:password@host:port,host:port/path?options.
// Unlike a [url.URL], it can have several hosts.
type URL struct {
	Scheme, User, Password string
	Hosts                  []string // as written, with or without a port
	Path                   string   // without the first slash
	Options                url.Values
}

// ParseURL takes a URL apart. It fails if it would have to guess where the password ends.
// Its errors never repeat a part of the URL that could hold a password.
func ParseURL(text string) (u URL, err error) {
	scheme, rest, found := strings.Cut(text, "://")
	if !found || strings.ContainsAny(scheme, ":/@") {
		return u, errors.New("the URL does not start with a scheme and ://")
	}
	u.Scheme = strings.ToLower(scheme)
	var userErr, passwordErr, pathErr, queryErr error
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		if strings.ContainsAny(rest[:at], "/?#") {
			return URL{}, errors.New("the URL is ambiguous: in a password write / ? # as %2F %3F %23, and in an option write @ as %40")
		}
		user, password, _ := strings.Cut(rest[:at], ":")
		u.User, userErr = url.PathUnescape(user)
		u.Password, passwordErr = url.PathUnescape(password)
		rest = rest[at+1:]
	}
	rest, query, _ := strings.Cut(rest, "?")
	hosts, path, _ := strings.Cut(rest, "/")
	u.Path, pathErr = url.PathUnescape(path)
	u.Options, queryErr = url.ParseQuery(query)
	if errors.Join(userErr, passwordErr, pathErr, queryErr) != nil {
		return URL{}, errors.New("the URL has a bad escape: write % as %25, and ; as %3B")
	}
	u.Hosts = strings.Split(hosts, ",")
	if slices.ContainsFunc(u.Hosts, badPort) {
		return URL{}, errors.New("the URL has a port that is not a number from 0 to 65535: is the @ before the host missing?")
	}
	return u, nil
}

func badPort(host string) bool {
	colon := strings.LastIndexByte(host, ':')
	if colon < 0 || strings.HasSuffix(host, "]") {
		return false
	}
	_, err := strconv.ParseUint(host[colon+1:], 10, 16)
	return err != nil || strings.Contains(host[:colon], ":") && !strings.HasPrefix(host, "[")
}

// Name is the URL without its user, password and options, for logs.
func (u URL) Name() string {
	return u.Scheme + "://" + strings.Join(u.Hosts, ",") + strings.TrimSuffix("/"+u.Path, "/")
}

// Addresses returns the hosts, and adds the default port to those that have none. It fails for an empty host.
func (u URL) Addresses(defaultPort string) ([]string, error) {
	addresses := slices.Clone(u.Hosts)
	for i, host := range addresses {
		if host == "" {
			return nil, errors.New("the URL names no host")
		}
		if _, _, err := net.SplitHostPort(host); err != nil {
			addresses[i] = host + ":" + defaultPort
		}
	}
	return addresses, nil
}

// Only returns an error if the URL has an option that is not among the known ones. The error does not name
// that option, because it may be the end of a password that has an & in it.
func (u URL) Only(known ...string) error {
	for name := range maps.Keys(u.Options) {
		if !slices.Contains(known, name) {
			return fmt.Errorf("the URL has an unknown option: it takes %s", strings.Join(known, ", "))
		}
	}
	return nil
}
