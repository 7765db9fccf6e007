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
	maxShown     = 160 // characters of one quotation
	shortestHide = 6   // of a value that is not named as a credential; hiding v=1 would garble every id
)

var (
	credentialName = regexp.MustCompile(`(?i)auth|cookie|key|token|secret|pass|session|sig|credential`)
	publicHeaders  = []string{"Content-Type", "Accept", "Host", "User-Agent"}
	authScheme     = regexp.MustCompile(`(?i)^(bearer|basic|token) +`)
	wordOrEscape   = regexp.MustCompile(`%[[:xdigit:]]{2}|\\[nrt]|[[:alnum:]]+`)
)

// secrets hides the callers' credentials in what a server sends back.
type secrets struct {
	anywhere *strings.Replacer
	words    []string // so short that they also occur inside other words, as a test account's often are
}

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
		add(segment, 20) // as long as the token in a webhook's URL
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
	slices.SortFunc(found, func(a, b string) int { return len(b) - len(a) }) // so that a part never hides the whole in part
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
	if text = s.anywhere.Replace(text); len(s.words) == 0 {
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
