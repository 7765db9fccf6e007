// Package dburl takes apart the URL of a database server. Its errors never
// repeat a part that could hold a password.
package dburl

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

// URL is scheme://user:password@host:port,host:port/path?options.
type URL struct {
	Scheme, User, Password string
	Hosts                  []string // as written, with or without a port
	Path                   string   // without the first slash
	Options                url.Values
}

// Parse fails rather than guess where a password ends.
func Parse(text string) (u URL, err error) {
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

// Addresses returns the hosts, each with a port.
func (u URL) Addresses(defaultPort string) ([]string, error) {
	addresses := slices.Clone(u.Hosts)
	for i, host := range addresses {
		if host == "" {
			return nil, errors.New("the URL names no host")
		} else if _, _, err := net.SplitHostPort(host); err != nil {
			addresses[i] = host + ":" + defaultPort
		}
	}
	return addresses, nil
}

// Only refuses options other than the known ones. It does not name the stray
// one, which may be the tail of a password with an & in it.
func (u URL) Only(known ...string) error {
	for name := range maps.Keys(u.Options) {
		if !slices.Contains(known, name) {
			return fmt.Errorf("the URL has an unknown option: it takes %s", strings.Join(known, ", "))
		}
	}
	return nil
}
