package check

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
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

// prepareBody returns the body to send and its content type, which it guesses if none is given.
// It removes what editors add: the byte order mark of JSON or a form, and a form's final line end.
func prepareBody(body []byte, contentType string) ([]byte, string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), body)
	if err != nil {
		text = body
	}
	trimmed := bytes.TrimSpace(text)
	if contentType == "" {
		switch {
		case bytes.HasPrefix(trimmed, []byte("{")) || bytes.HasPrefix(trimmed, []byte("[")):
			contentType = typeJSON
			if !json.Valid(text) {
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

// formatOf maps the media types of one format to one name, such as application/problem+json to typeJSON.
func formatOf(contentType string) string {
	mediaType, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	mediaType = strings.TrimSpace(mediaType)
	switch {
	case strings.HasSuffix(mediaType, "json"):
		return typeJSON
	case strings.HasSuffix(mediaType, "xml"):
		return typeXML
	case mediaType == "text/plain":
		return typeText
	}
	return mediaType
}

// field is a named value of a request's body.
type field struct {
	name, value string
	at          int // the offset in the body at which the value starts
}

// fieldPatterns has a pattern for each format. A pattern captures a field's name and its value, without quotes or an exponent.
var fieldPatterns = map[string]*regexp.Regexp{
	typeJSON: regexp.MustCompile(`"([^"\\]+)"\s*:\s*(?:(-?[\d.]+)|"((?:[^"\\]|\\.)*)")`),
	typeForm: regexp.MustCompile(`([^&=]+)=([^&]*)`),
	typeXML:  regexp.MustCompile(`<([\w:.-]+)>([^<]+)</`),
}

// fieldsOf finds the fields of a body. It searches the text and does not decode it,
// so that one field can be changed while every other byte stays the same.
func fieldsOf(body []byte, contentType string) (fields []field) {
	pattern := fieldPatterns[formatOf(contentType)]
	if pattern == nil {
		return nil
	}
	for _, at := range pattern.FindAllSubmatchIndex(body, maxMembers) {
		value := at[4:]
		if value[0] < 0 {
			value = value[2:]
		}
		fields = append(fields, field{string(body[at[2]:at[3]]), string(body[value[0]:value[1]]), value[0]})
	}
	return fields
}
