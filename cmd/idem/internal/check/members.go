package check

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	maxMembers = 10_000
	maxDepth   = 32
)

// member is one value of a response: a JSON scalar, a word of a body that is not JSON, or the Location header.
type member struct{ name, value string }

var (
	identifierName = regexp.MustCompile(`(^|_)(id|ids|uuid|guid|no|number|ref|reference|location)$`)
	// incidentalName matches members that change with every response or with the clock. They show neither a run nor a replay.
	incidentalName = regexp.MustCompile(`(^|_)((request|req|trace|span|correlation|debug|log|ray)_?(id|uuid)|trace|traceparent|nonce\w*|csrf\w*|sign|signature|` +
		`timestamp|ts|time|now|date|at|took|elapsed|duration|latency|host|hostname|server|instance|node|pid)(_(ms|us|ns|s|seconds))?$`)
	timestamp = regexp.MustCompile(`(\d{4}-\d\d-\d\d[T ]|\b)\d\d:\d\d:\d\d([.,]\d+)?( m=\S+)?`)
	word      = regexp.MustCompile(`[^\s<>"'=&:,;]+`)
	wordStart = regexp.MustCompile(`([a-z\d])([A-Z])`)
	separator = regexp.MustCompile(`(%5[bd]|[^a-z\d])+`)
)

func snakeCase(name string) string {
	return strings.Trim(separator.ReplaceAllString(strings.ToLower(wordStart.ReplaceAllString(name, "${1}_$2")), "_"), "_")
}

// String returns name=value. It hides the value if the name suggests a credential, such as a token that the API has just issued.
func (m member) String() string {
	if credentialName.MatchString(m.name) {
		return m.name + "=" + hidden
	}
	return m.name + "=" + m.value
}

func (m member) identifies() bool { return identifierName.MatchString(snakeCase(m.name)) }

// members returns, by path, the values that could tell one run from another.
func (c *Checker) members(got reply, key string) map[string]member {
	// An echo of the key is masked. It is the same in every repeat even if the repeat ran again, so it would look like a replay.
	echoes := strings.NewReplacer(key, "KEY", strings.ToUpper(key), "KEY", strings.ReplaceAll(key, "-", ""), "KEY")
	steady := func(text string) string {
		return timestamp.ReplaceAllString(c.secrets.hide(echoes.Replace(text)), "TIME")
	}
	found := map[string]member{}
	add := func(path string, m member) {
		if len(found) < maxMembers && m.value != "" && !c.ignores(m.name) && !incidentalName.MatchString(snakeCase(m.name)) && (m.identifies() || !isUnixTime(m.value)) {
			found[path] = m
		}
	}
	add("header", member{"Location", steady(got.header.Get("Location"))})
	isJSON := walkJSON(got.body, func(path, value string) { add("json "+path, member{cmp.Or(path, "body"), steady(value)}) })
	if isJSON {
		return found
	}
	// Each word is named after the word before it, because in XML, forms and prose a value follows its name.
	previous := "body"
	for i, text := range word.FindAllString(steady(string(got.body)), maxMembers) {
		add("word "+strconv.Itoa(i), member{previous, text})
		previous = text
	}
	return found
}

func (c *Checker) ignores(name string) bool {
	return slices.ContainsFunc(c.ignoredNames, func(ignored string) bool { return strings.Contains("."+name+".", "."+ignored+".") })
}

// isUnixTime reports whether a value is a Unix time within a day of now, in seconds, milliseconds, microseconds or nanoseconds.
func isUnixTime(value string) bool {
	number, err := strconv.ParseFloat(value, 64)
	return err == nil && slices.ContainsFunc([]float64{1, 1e3, 1e6, 1e9}, func(unit float64) bool {
		return math.Abs(number/unit-float64(time.Now().Unix())) < (24 * time.Hour).Seconds()
	})
}

// walkJSON calls visit for each string, number and boolean in the body. It reports whether the body is JSON.
func walkJSON(body []byte, visit func(path, value string)) bool {
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if !json.Valid(body) {
		return false
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	visited := 0
	var walk func(path []string)
	walk = func(path []string) {
		visited++
		if len(path) > maxDepth || visited > maxMembers {
			_ = decoder.Decode(new(json.RawMessage)) // skips this value
			return
		}
		token, _ := decoder.Token() // cannot fail, because the body is valid JSON
		var value string
		switch token := token.(type) {
		case json.Delim:
			for i := 0; decoder.More(); i++ {
				name := strconv.Itoa(i)
				if token == '{' {
					key, _ := decoder.Token()
					name, _ = key.(string)
				}
				walk(append(path, name[:min(len(name), 4*maxShown)]))
			}
			_, _ = decoder.Token()
			return
		case string:
			value = token
		case json.Number:
			value = token.String()
		case bool:
			value = strconv.FormatBool(token)
		default:
			return
		}
		visit(strings.Join(path, "."), value)
	}
	walk(nil)
	return true
}

// errorText returns the text of an error's body. It decodes JSON, so that an escaped credential is still found and hidden.
func errorText(body []byte) string {
	var values []string
	isJSON := walkJSON(body, func(path, value string) { values = append(values, member{path, value}.String()) })
	if isJSON {
		return strings.Join(values, ", ")
	}
	return string(body)
}
