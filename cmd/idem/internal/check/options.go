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

// These are the defaults of [Options].
const (
	DefaultKeyHeader = "Idempotency-Key"
	DefaultTimeout   = 30 * time.Second
)

// Options describe the request to probe with. An error names an option by its flag of idem check.
type Options struct {
	URL         string
	Method      string        // the default is POST
	KeyHeader   string        // the header that carries the key; the default is DefaultKeyHeader
	Headers     []string      // sent with every request, each as "Name: value"
	OtherCaller []string      // a second caller's headers, which replace the Headers of the same names
	Body        []byte        // the default is {}
	ChangedBody []byte        // another valid body; the default is Body with one value changed
	Ignore      []string      // members of a response that say nothing about a run
	Timeout     time.Duration // the time allowed for each request; the default is DefaultTimeout
}

type headers = http.Header

var (
	writeMethods = []string{http.MethodPost, http.MethodPatch, http.MethodPut, http.MethodDelete}
	headerName   = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")
	headerValue  = regexp.MustCompile(`^[^\x00-\x08\x0a-\x1f\x7f]*$`)
)

// New validates the options and returns a Checker. It sends nothing.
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
	c.change, err = chooseChange(body, o.ChangedBody, contentType)
	if err != nil {
		return nil, fmt.Errorf("--changed-data: %w", err)
	}
	if len(other) > 0 {
		c.otherCaller, err = replaceCredentials(own, other)
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

func validPort(port string) bool {
	_, err := strconv.ParseUint("0"+port, 10, 16)
	return err == nil
}

// parseHeaders parses lines of the form "Name: value".
// An error gives a bad header's position and not its text, because the text may be a credential.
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

// replaceCredentials returns the first caller's headers with the other caller's put in their place.
// It fails if the first caller's credential would remain, because a correct replay would then be reported as a leak.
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
