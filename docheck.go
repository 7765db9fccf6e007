package idem

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
)

// encoding/json silently writes {} for a struct that has only unexported fields. All such inputs
// would look alike, and all such results would be lost, so Do refuses them.

var storableTypes sync.Map // reflect.Type to error

// checkStorable returns an error if JSON cannot hold a T. It looks only at the type, so that Do can refuse before any work runs.
func checkStorable[T any]() error {
	t := reflect.TypeFor[T]()
	verdict, ok := storableTypes.Load(t)
	if !ok {
		verdict = checkType(t, true, map[reflect.Type]bool{})
		storableTypes.Store(t, verdict)
	}
	if err, bad := verdict.(error); bad {
		return fmt.Errorf("idem: the result cannot be stored: %w", err)
	}
	return nil
}

// marshalsItself reports whether a type has its own JSON or text encoding. As in encoding/json,
// methods on the pointer count only if the value is addressable.
func marshalsItself(t reflect.Type, addressable bool) bool {
	if addressable && t.Kind() != reflect.Pointer {
		t = reflect.PointerTo(t)
	}
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// encodedFields returns the fields of a struct that JSON encodes. It returns an error if the struct has fields, but none is exported.
func encodedFields(t reflect.Type) (fields []reflect.StructField, err error) {
	visible := t.NumField() == 0
	for _, field := range reflect.VisibleFields(t) {
		visible = visible || field.IsExported()
		if field.IsExported() && field.Tag.Get("json") != "-" && t.Field(field.Index[0]).Tag.Get("json") != "-" {
			fields = append(fields, field)
		}
	}
	if !visible {
		return nil, fmt.Errorf("%v has no exported fields, so JSON would drop all of it: export them, add a MarshalJSON method, or use a pointer if it has one", t)
	}
	return fields, nil
}

func checkType(t reflect.Type, addressable bool, open map[reflect.Type]bool) error {
	switch kind := t.Kind(); {
	case kind == reflect.Interface && t.NumMethod() > 0, kind == reflect.Chan, kind == reflect.Func, kind == reflect.Complex64, kind == reflect.Complex128:
		return fmt.Errorf("JSON cannot hold a %v", t)
	case open[t] || marshalsItself(t, addressable):
		return nil
	}
	open[t] = true
	defer delete(open, t)
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice:
		return checkType(t.Elem(), true, open)
	case reflect.Array, reflect.Map:
		return checkType(t.Elem(), addressable && t.Kind() == reflect.Array, open)
	case reflect.Struct:
		fields, err := encodedFields(t)
		for i := 0; err == nil && i < len(fields); i++ {
			if !fields[i].Anonymous { // the fields of an embedded struct are in the list themselves
				err = checkType(fields[i].Type, addressable, open)
			}
		}
		return err
	default:
		return nil
	}
}

// checkValue checks a value as checkType checks a type, and so also sees what interfaces hold.
// The value has been encoded already, so it has no cycle.
func checkValue(v reflect.Value) (err error) {
	if !v.IsValid() || v.Kind() != reflect.Interface && marshalsItself(v.Type(), v.CanAddr()) {
		return nil
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return checkValue(v.Elem())
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, item := range v.Seq2() {
			if err := checkValue(item); err != nil {
				return err
			}
		}
	case reflect.Struct:
		var fields []reflect.StructField
		fields, err = encodedFields(v.Type())
		for i := 0; err == nil && i < len(fields); i++ {
			if field, unreachable := v.FieldByIndexErr(fields[i].Index); unreachable == nil && !fields[i].Anonymous {
				err = checkValue(field)
			}
		}
	default:
	}
	return err
}
