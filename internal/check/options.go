package check

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The defaults of Options.
const (
	DefaultKeyHeader = "Idempotency-Key"
	DefaultTimeout   = 30 * time.Second
)

// Options describe the request to probe with. Errors name them by the command's flags.
type Options struct {
	URL         string
	Method      string        // POST
	KeyHeader   string        // DefaultKeyHeader
	Headers     []string      // "Name: value"
	OtherCaller []string      // replace those of Headers that have the same names
	Body        []byte        // {} when nil
	ChangedBody []byte        // derived from Body when nil
	Ignore      []string      // members of a response that say nothing about a run
	Timeout     time.Duration // of each request; DefaultTimeout
}

type headers = http.Header

var (
	writeMethods = []string{http.MethodPost, http.MethodPatch, http.MethodPut, http.MethodDelete}
	headerName   = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")
	headerValue  = regexp.MustCompile(`^[^\x00-\x08\x0a-\x1f\x7f]*$`)
)

// New validates the options, and sends nothing.
func New(o Options) (*Checker, error) {
	e := endpoint{
		method:    strings.ToUpper(cmp.Or(o.Method, http.MethodPost)),
		keyHeader: cmp.Or(o.KeyHeader, DefaultKeyHeader),
		timeout:   cmp.Or(o.Timeout, DefaultTimeout),
	}
	var err error
	e.url, err = url.Parse(o.URL)
	switch {
	case err != nil || e.url.Hostname() == "" || defaultPorts[e.url.Scheme] == "" || strings.Contains(e.url.RawQuery, " "):
		return nil, errors.New("the URL is not valid: write it as http://HOST/PATH or https://HOST/PATH, with special characters percent-encoded")
	case !validPort(e.url.Port()):
		return nil, fmt.Errorf("the URL's port %s is out of range", e.url.Port())
	case !slices.Contains(writeMethods, e.method):
		return nil, fmt.Errorf("--method: %q is not one of: %s", o.Method, strings.Join(writeMethods, ", "))
	case !headerName.MatchString(e.keyHeader):
		return nil, errors.New("--key-header takes a header's name alone, such as X-Request-Key")
	case e.timeout < 0:
		return nil, errors.New("--timeout must be positive, such as 30s")
	}
	own, err := parseHeaders("--header", o.Headers, e.keyHeader)
	if err != nil {
		return nil, err
	}
	other, err := parseHeaders("--other-caller", o.OtherCaller, e.keyHeader)
	if err != nil {
		return nil, err
	}
	if user := e.url.User; user != nil && own.Get("Authorization") == "" {
		password, _ := user.Password()
		own.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}

	if o.Body == nil {
		o.Body = []byte("{}")
	}
	body, contentType, err := prepareBody(o.Body, own.Get("Content-Type"))
	if err != nil {
		return nil, fmt.Errorf("--data: %w", err)
	}
	own.Set("Content-Type", contentType)
	c := &Checker{endpoint: e, caller: request{headers: own, body: body}, secrets: findSecrets(e.url, fieldsOf(body, contentType), own, other), ignoredNames: o.Ignore}
	if c.change, err = chooseChange(body, o.ChangedBody, contentType); err != nil {
		return nil, fmt.Errorf("--changed-data: %w", err)
	}
	if len(other) > 0 {
		if c.otherCaller, err = replaceCredentials(own, other); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func validPort(port string) bool {
	_, err := strconv.ParseUint("0"+port, 10, 16)
	return err == nil
}

// parseHeaders names a bad header by its place, since its text may be a credential.
func parseHeaders(flag string, lines []string, keyHeader string) (headers, error) {
	parsed := headers{}
	for i, line := range lines {
		name, value, found := strings.Cut(strings.TrimSpace(line), ":")
		switch {
		case !found || !headerName.MatchString(name) || !headerValue.MatchString(value):
			return nil, fmt.Errorf("%s number %d is not a header: write it as 'Name: value', on one line", flag, i+1)
		case strings.EqualFold(name, keyHeader):
			return nil, fmt.Errorf("%s sets %s, but the check makes its own keys: leave it out", flag, keyHeader)
		}
		parsed.Add(name, strings.TrimSpace(value))
	}
	parsed.Del("Accept-Encoding") // compressed responses could not be compared
	parsed.Del("Connection")
	return parsed, nil
}

// replaceCredentials refuses a second caller who would still be the first, and so would seem to get a leak.
func replaceCredentials(own, other headers) (headers, error) {
	merged := own.Clone()
	maps.Copy(merged, other)
	if maps.EqualFunc(merged, own, slices.Equal) {
		return nil, errors.New("--other-caller is the same as the first caller: give the credential of another account")
	}
	var kept string
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if other[name] != nil {
			return merged, nil
		}
		if credentialName.MatchString(name) {
			kept = name
		}
	}
	if kept != "" {
		return nil, fmt.Errorf("--other-caller leaves the first caller's %s in place: give that header too", kept)
	}
	return merged, nil
}
