package check

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
)

// change is another request to send under a key that has been used.
type change struct {
	body        []byte
	description string
}

// Only amounts and notes are changed: another id or account number would aim a real write at someone else.
var (
	amountName = regexp.MustCompile(`(^|_)(amount|price|total|sum|cents|fee|quantity|qty|count|value|n)(_cents|_minor)?$`)
	noteName   = regexp.MustCompile(`(^|_)(description|note|memo|comment|message|text|title|subject|reason|label)$|^(name|item)$`)
	decimal    = regexp.MustCompile(`^-?\d+(\.\d+)?$`)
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
	if changed := changeField(body, fieldsOf(body, contentType)); changed != nil {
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

func changeField(body []byte, fields []field) *change {
	replace := func(f field, next, how string) *change {
		return &change{slices.Concat(body[:f.at], []byte(next), body[f.at+len(f.value):]), f.name + " " + how}
	}
	for _, f := range fields {
		if amountName.MatchString(snakeCase(f.name)) && decimal.MatchString(f.value) {
			last := len(f.value) - 1
			next := f.value[:last] + string("1234567898"[f.value[last]-'0']) // the smallest step, with no carry
			return replace(f, next, next+" in place of "+f.value)
		}
	}
	for _, f := range fields {
		if noteName.MatchString(snakeCase(f.name)) && !decimal.MatchString(f.value) {
			return replace(f, f.value+"x", "with an x appended")
		}
	}
	return nil
}
