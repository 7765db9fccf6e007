package check

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
)

// change is a different body, which the changed-body probe sends with a key that has already been used.
type change struct {
	body        []byte
	description string
}

// These patterns find the fields that may be changed, which are amounts and notes.
// A changed id or account number would aim a real write at someone else.
var (
	amountName = regexp.MustCompile(`(^|_)(amount|price|total|sum|cents|fee|quantity|qty|count|value|n)(_cents|_minor)?$`)
	noteName   = regexp.MustCompile(`(^|_)(description|note|memo|comment|message|text|title|subject|reason|label)$|^(name|item)$`)
	decimal    = regexp.MustCompile(`^-?\d+(\.\d+)?$`)
)

// chooseChange returns the changed body: the given one if there is one, and otherwise body with one small change.
// It returns nil if it knows no change that keeps the body valid.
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
	rest, isObject := bytes.CutPrefix(bytes.TrimSpace(body), []byte("{"))
	switch {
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

// changeField changes the first amount, or else the first note. It returns nil if the body has neither.
func changeField(body []byte, fields []field) *change {
	replace := func(f field, next, how string) *change {
		return &change{slices.Concat(body[:f.at], []byte(next), body[f.at+len(f.value):]), f.name + " " + how}
	}
	for _, f := range fields {
		if amountName.MatchString(snakeCase(f.name)) && decimal.MatchString(f.value) {
			last := len(f.value) - 1
			next := f.value[:last] + string("1234567898"[f.value[last]-'0']) // the last digit goes up by one, but 9 becomes 8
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
