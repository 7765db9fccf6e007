package check

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	typeJSON = "application/json"
	typeForm = "application/x-www-form-urlencoded"
	typeXML  = "application/xml"
	typeText = "text/plain; charset=utf-8"
)

var formShape = regexp.MustCompile(`^[^\s=&<]+=[^\r\n]*$`)

// prepareBody guesses a type that is not given, and removes what editors add: a
// byte order mark from JSON and forms, and a form's final line end.
func prepareBody(body []byte, contentType string) ([]byte, string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), body)
	if err != nil {
		text = body
	}
	trimmed := bytes.TrimSpace(text)
	if contentType == "" {
		switch {
		case bytes.HasPrefix(trimmed, []byte("{")) || bytes.HasPrefix(trimmed, []byte("[")):
			if contentType = typeJSON; !json.Valid(text) {
				return nil, "", errors.New("it starts like JSON but is not valid: check the shell's quoting, or set a Content-Type with -H to send it as it is")
			}
		case bytes.HasPrefix(trimmed, []byte("<")):
			contentType = typeXML
		case len(trimmed) == 0 || formShape.Match(trimmed):
			contentType = typeForm
		case utf8.Valid(body):
			contentType = typeText
		default:
			contentType = "application/octet-stream"
		}
	}
	switch formatOf(contentType) {
	case typeJSON:
		body = text
	case typeForm:
		body = bytes.TrimRight(text, "\r\n")
	}
	return body, contentType, nil
}

func formatOf(contentType string) string {
	mediaType, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	switch mediaType = strings.TrimSpace(mediaType); {
	case strings.HasSuffix(mediaType, "json"):
		return typeJSON
	case strings.HasSuffix(mediaType, "xml"):
		return typeXML
	case mediaType == "text/plain":
		return typeText
	}
	return mediaType
}

// change is another request to send under a key that has been used.
type change struct {
	body        []byte
	description string
}

var (
	// Each captures a field's name and its value, without quotes or an exponent.
	fieldPatterns = map[string]*regexp.Regexp{
		typeJSON: regexp.MustCompile(`"([^"\\]+)"\s*:\s*(?:(-?[\d.]+)|"((?:[^"\\]|\\.)*)")`),
		typeForm: regexp.MustCompile(`([^&=]+)=([^&]*)`),
		typeXML:  regexp.MustCompile(`<([\w:.-]+)>([^<]+)</`),
	}
	// Only these are changed: another id or account number would aim a real write at someone else.
	changeableNames = []*regexp.Regexp{
		regexp.MustCompile(`(^|_)(amount|price|total|sum|cents|fee|quantity|qty|count|value|n)(_cents|_minor)?$`),
		regexp.MustCompile(`(^|_)(description|note|memo|comment|message|text|title|subject|reason|label)$|^(name|item)$`),
	}
	decimal = regexp.MustCompile(`^-?\d+(\.\d+)?$`)
)

// chooseChange returns nil for a body that it cannot change and keep valid.
func chooseChange(body, given []byte, contentType string) (*change, error) {
	if given != nil {
		changed, _, err := prepareBody(given, contentType)
		if err == nil && bytes.Equal(bytes.TrimSpace(changed), bytes.TrimSpace(body)) {
			err = errors.New("it is the same as --data: give another valid request")
		}
		return &change{changed, "the body of --changed-data"}, err
	}
	format := formatOf(contentType)
	if changed := changeField(body, fieldPatterns[format]); changed != nil {
		return changed, nil
	}
	const added = "the field idem_check added"
	switch rest, isObject := bytes.CutPrefix(bytes.TrimSpace(body), []byte("{")); {
	case format == typeJSON && isObject:
		if !bytes.HasPrefix(bytes.TrimSpace(rest), []byte("}")) {
			rest = slices.Concat([]byte(","), rest)
		}
		return &change{slices.Concat([]byte(`{"idem_check":"changed"`), rest), added}, nil
	case format == typeForm:
		return &change{bytes.TrimPrefix(slices.Concat(body, []byte("&idem_check=changed")), []byte("&")), added}, nil
	case format == typeText:
		return &change{slices.Concat(body, []byte("x")), "an x appended"}, nil
	}
	return nil, nil
}

func changeField(body []byte, pattern *regexp.Regexp) *change {
	if pattern == nil {
		return nil
	}
	fields := pattern.FindAllSubmatchIndex(body, -1)
	for _, changeable := range changeableNames {
		for _, at := range fields {
			name := string(body[at[2]:at[3]])
			if !changeable.MatchString(snakeCase(name)) {
				continue
			}
			value := at[4:]
			if value[0] < 0 {
				value = value[2:]
			}
			old := string(body[value[0]:value[1]])
			next, how := old+"x", "with an x appended"
			if decimal.MatchString(old) {
				last := len(old) - 1
				next = old[:last] + string("1234567898"[old[last]-'0']) // the smallest step, with no carry
				how = fmt.Sprintf("%s in place of %s", next, old)
			}
			return &change{slices.Concat(body[:value[0]], []byte(next), body[value[1]:]), name + " " + how}
		}
	}
	return nil
}
