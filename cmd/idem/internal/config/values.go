package config

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/dustin/go-humanize"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/verify"
)

func parseText(text string) (string, error) { return text, nil }

func choice[V any](options map[string]V) func(string) (V, error) {
	return func(text string) (V, error) {
		value, found := options[strings.ToLower(text)]
		if !found {
			return value, fmt.Errorf("%q is not one of: %s", text, strings.Join(slices.Sorted(maps.Keys(options)), ", "))
		}
		return value, nil
	}
}

func oneOf[V, N ~string](names []N) func(string) (V, error) {
	options := map[string]V{}
	for _, name := range names {
		options[string(name)] = V(name)
	}
	return choice(options)
}

var bareVariable = regexp.MustCompile(`^(\$\w+|\$\(\w+\)|%\w+%)$`)

// parseSecret refuses a text that says where the secret is, such as $SECRET or the path of a file.
// That text would become the secret itself, and anyone could guess it.
func parseSecret(text string) (string, error) {
	if bareVariable.MatchString(text) {
		return "", errors.New("this looks like a variable, and would be taken as the secret itself: write ${NAME}")
	}
	if info, err := os.Stat(text); err == nil && !info.IsDir() && strings.ContainsAny(text, `/\`) {
		return "", errors.New("this names a file, and would be taken as the secret itself: put the file's content into a variable, and write ${NAME}")
	}
	return text, nil
}

// parsePublicKey accepts a public key, or the path of a file that holds one.
// Its errors do not repeat the text, which may be a secret that was put in the wrong setting.
func parsePublicKey(text string) (string, error) {
	if !verify.IsPublicKey(text) {
		content, err := os.ReadFile(text)
		if err != nil {
			return "", fmt.Errorf("this is not a public key, and cannot be read as the file of one: %w", errors.Unwrap(err))
		}
		text = string(content)
	}
	_, err := verify.ParsePublicKey(text)
	return text, err
}

func notEmpty(set func(*Route, []string) error) func(*Route, []string) error {
	return func(route *Route, texts []string) error {
		if len(texts) == 0 {
			return errors.New("the list is empty: name at least one source, or replace this check with a trusted scope")
		}
		return set(route, texts)
	}
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is not true or false", text)
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n <= 0 {
		return 0, fmt.Errorf("%q is not a positive whole number", text)
	}
	return n, nil
}

func parseSize(text string) (int64, error) {
	size, err := humanize.ParseBytes(text)
	// A comma is refused, because it could group digits or be the decimal point.
	if err != nil || size == 0 || size > math.MaxInt64/16 || strings.Contains(text, ",") {
		return 0, fmt.Errorf("%q is not a size: write a positive one such as 512KiB or 4MiB", text)
	}
	return int64(size), nil
}

var daysPattern = regexp.MustCompile(`^([0-9]{1,5}(?:\.[0-9]+)?)d([0-9].*)?$`)

func parseDuration(text string) (time.Duration, error) {
	spelled := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if parts := daysPattern.FindStringSubmatch(spelled); parts != nil {
		days, _ := strconv.ParseFloat(parts[1], 64) // the pattern admits only numbers
		spelled = strconv.FormatFloat(24*days, 'f', -1, 64) + "h" + parts[2]
	}
	duration, err := time.ParseDuration(spelled)
	switch {
	case strings.HasSuffix(text, "M"):
		return 0, fmt.Errorf("%q could be minutes or months: write m for minutes, or d for days", text)
	case err != nil:
		return 0, fmt.Errorf("%q is not a duration: write a number and a unit, such as 30s, 24h or 7d", text)
	case duration <= 0:
		return 0, fmt.Errorf("%q is not a positive duration", text)
	}
	return duration, nil
}

func parseDurationOrForever(text string) (time.Duration, error) {
	if strings.EqualFold(text, "forever") {
		return idem.Forever, nil
	}
	duration, err := parseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%w (for no limit, write forever)", err)
	}
	return duration, nil
}

func parseWait(text string) (time.Duration, error) {
	if duration, err := time.ParseDuration(text); err == nil && duration == 0 {
		return idem.NoWait, nil
	}
	return parseDuration(text)
}

func parseAddress(text string) (string, error) {
	_, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil || strings.Contains(text, "/") {
		return "", fmt.Errorf("%q is not an address: write HOST:PORT, such as 127.0.0.1:8080", text)
	}
	return text, nil
}

func parseAddressOrOff(text string) (string, error) {
	if strings.EqualFold(text, "off") {
		return "", nil
	}
	return parseAddress(text)
}

func parseHTTPURL(text string) (string, error) {
	if u, err := url.Parse(text); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return "", errors.New("this is not an http:// or https:// URL")
	}
	return text, nil
}

// ParseDuration parses a positive duration as the settings write it, such as 30s, 24h or 7d.
func ParseDuration(text string) (time.Duration, error) { return parseDuration(text) }

// parseUpstream parses the upstream's URL. Its errors do not repeat the URL, which may hold a password.
func parseUpstream(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("the upstream is not an http:// or https:// URL: write one such as http://127.0.0.1:3000")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the upstream URL can have only a scheme, a host, a port and a path")
	}
	if _, err := strconv.ParseUint("0"+u.Port(), 10, 16); err != nil {
		return nil, fmt.Errorf("the upstream's port %s is out of range", u.Port())
	}
	return u, nil
}

func parseNetwork(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Prefix(address.BitLen())
	}
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return network, fmt.Errorf("%q is not an IP address or a network such as 10.0.0.0/8", text)
	}
	return network, nil
}

func parseOrigin(text string) (string, error) {
	_, err := idemhttp.CORS([]string{text})
	return text, errors.Unwrap(err)
}

// suggest returns " (did you mean X?)" if name looks like a misspelling of a known name X, and otherwise "".
func suggest(name string, known []string) string {
	distance := func(other string) int { return levenshtein.ComputeDistance(name, other) }
	nearest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) > 2 {
		return ""
	}
	return " (did you mean " + nearest + "?)"
}

// isMisspelling reports whether a variable differs from a known one by a slip: one letter in four, and two at most.
func isMisspelling(variable string, known []string) bool {
	slips := min(2, len(strings.TrimPrefix(variable, "IDEM_"))/4)
	return slices.ContainsFunc(known, func(other string) bool { return levenshtein.ComputeDistance(variable, other) <= slips })
}
