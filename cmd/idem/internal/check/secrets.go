package check

import (
	"encoding/base64"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	hidden       = "***"
	maxShown     = 160 // the most characters that are quoted from a server's text
	shortestHide = 6   // a shorter value is hidden only if its name suggests a credential: hiding the 1 of v=1 would garble every id
)

var (
	credentialName = regexp.MustCompile(`(?i)auth|cookie|key|token|secret|pass|session|sig|credential`)
	publicHeaders  = []string{"Content-Type", "Accept", "Host", "User-Agent"}
	authScheme     = regexp.MustCompile(`(?i)^(bearer|basic|token) +`)
	wordOrEscape   = regexp.MustCompile(`%[[:xdigit:]]{2}|\\[nrt]|[[:alnum:]]+`)
)

// secrets hides the callers' credentials in what a server sends back.
type secrets struct {
	anywhere *strings.Replacer // hides the longer secrets wherever they occur
	words    []string          // short secrets, as test accounts have, which are hidden only as whole words
}

// findSecrets collects what may be a credential from the URL, the body and the headers, in each form in which a server may echo it.
func findSecrets(target *url.URL, body []field, callers ...headers) secrets {
	var found []string
	add := func(value string, shortest int) {
		if len(value) >= shortest {
			found = append(found, value, url.QueryEscape(value), url.PathEscape(value), strings.ReplaceAll(value, "/", `\/`))
		}
	}
	addNamed := func(name, value string) {
		if credentialName.MatchString(name) {
			add(value, 1)
		}
		add(value, shortestHide)
		for part := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune(` ;,="`, r) }) {
			add(part, shortestHide)
		}
	}
	password, _ := target.User.Password()
	add(target.User.Username(), 1)
	add(password, 1)
	for pair := range strings.SplitSeq(target.RawQuery, "&") {
		name, value, named := strings.Cut(pair, "=")
		if !named {
			value = name
		}
		decoded, _ := url.QueryUnescape(value) // empty if it is not valid
		addNamed(name, value)
		addNamed(name, decoded)
	}
	for segment := range strings.SplitSeq(target.Path, "/") {
		add(segment, 20) // a segment this long may be a token, as in a webhook's URL
	}
	for _, f := range body {
		if credentialName.MatchString(f.name) {
			decoded, _ := url.QueryUnescape(f.value) // empty if it is not valid
			add(f.value, shortestHide)
			add(decoded, shortestHide)
		}
	}
	for _, caller := range callers {
		for name, values := range caller {
			if slices.Contains(publicHeaders, name) {
				continue
			}
			for _, value := range values {
				credential := authScheme.ReplaceAllString(value, "")
				addNamed(name, credential)
				if pair, err := base64.StdEncoding.DecodeString(credential); err == nil && strings.HasPrefix(strings.ToLower(value), "basic ") {
					user, password, _ := strings.Cut(string(pair), ":")
					add(user, 1)
					add(password, 1)
				}
			}
		}
	}
	// The longest secrets go first. Otherwise a short secret inside a long one would be hidden, and the rest of the long one shown.
	slices.SortFunc(found, func(a, b string) int { return len(b) - len(a) })
	var pairs, words []string
	for _, secret := range found {
		if len(secret) < shortestHide && wordOrEscape.FindString(secret) == secret {
			words = append(words, secret)
		} else {
			pairs = append(pairs, secret, hidden)
		}
	}
	return secrets{strings.NewReplacer(pairs...), words}
}

func (s secrets) hide(text string) string {
	text = s.anywhere.Replace(text)
	if len(s.words) == 0 {
		return text
	}
	return wordOrEscape.ReplaceAllStringFunc(text, func(word string) string {
		if slices.Contains(s.words, word) {
			return hidden
		}
		return word
	})
}

// printable makes a server's text one short line, without credentials or control characters.
func (s secrets) printable(text string) string {
	var line []rune
	for _, r := range strings.Join(strings.Fields(s.hide(text)), " ") {
		if len(line) == maxShown {
			return string(line) + "..."
		}
		if !unicode.IsPrint(r) {
			r = unicode.ReplacementChar
		}
		line = append(line, r)
	}
	return string(line)
}
