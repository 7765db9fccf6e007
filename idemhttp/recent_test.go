package idemhttp

import (
	"reflect"
	"testing"
)

// A field that names or matches a record, and that the tag leaves out, would give one request the answer of another.
// So every field of the engine's request and of the fingerprint's input must change the tag, unless it is listed here.
func TestTagCoversAllThatNamesOrMatchesARecord(t *testing.T) {
	notInTheTag := map[string]string{
		"Request.Strategy": "fixed for a guard", "Request.SecretScope": "fixed for a guard", "Request.TrustedScope": "fixed for a guard",
		"Request.Op": "comes from the path", "Request.Fingerprint": "comes from the input", "Request.Format1Credentials": "Credentials has their values",
		"Request.Method": "only describes", "Request.Path": "only describes", "Request.Labels": "only describes",
		"Request.Policy": "no part of a replay", "Request.Recover": "no part of a replay", "Request.IfNew": "no part of a replay",
		"Request.HoldResult": "no part of a replay", "Input.Found": "an output",
	}
	guard := &Guard{sharedState: &sharedState{recent: newRecent()}}
	tagAfter := func(change func(*exchange)) requestTag {
		x := &exchange{guard: guard}
		change(x)
		x.tagRequest()
		return x.tag
	}
	unchanged := tagAfter(func(*exchange) {})
	for name, part := range map[string]func(*exchange) reflect.Value{
		"Request": func(x *exchange) reflect.Value { return reflect.ValueOf(&x.request).Elem() },
		"Input":   func(x *exchange) reflect.Value { return reflect.ValueOf(&x.parts).Elem() },
	} {
		for field := range part(new(exchange)).Type().Fields() {
			if !field.IsExported() || notInTheTag[name+"."+field.Name] != "" {
				continue
			}
			if tagAfter(func(x *exchange) { fill(part(x).FieldByIndex(field.Index)) }) == unchanged {
				t.Errorf("the tag does not cover %s.%s", name, field.Name)
			}
		}
	}
}

// fill gives a field a value that is not zero, if it knows the field's kind.
func fill(field reflect.Value) {
	switch field.Kind() {
	case reflect.String:
		field.SetString("x")
	case reflect.Bool:
		field.SetBool(true)
	case reflect.Slice:
		field.Set(reflect.MakeSlice(field.Type(), 1, 1))
	case reflect.Struct:
		fill(field.Field(0))
	}
}
