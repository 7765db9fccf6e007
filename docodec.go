package idem

import (
	"crypto/sha256"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"sync"

	"github.com/idem/idem/internal/fingerprint"
)

// The first byte of a result that Do stored says what follows.
const (
	resultValue     = 1 // JSON
	resultError     = 2 // the error's text
	resultNotStored = 3 // why not

	maxCallResult = 4 << 20
)

// encodeValue always returns a result to store: with an error, one that says why the value is missing.
func encodeValue[T any](value T) ([]byte, error) {
	text, err := json.Marshal(&value)
	if err == nil && len(text) > maxCallResult {
		err = errResultTooLarge
	}
	if err != nil {
		return append([]byte{resultNotStored}, err.Error()...), err
	}
	return append([]byte{resultValue}, text...), nil
}

func encodeError(err error) []byte {
	text := err.Error()
	return append([]byte{resultError}, text[:min(len(text), maxCallResult)]...)
}

func decodeResult[T any](result []byte) (value T, err error) {
	if len(result) == 0 {
		return value, errUnreadable("its result is empty")
	}
	switch kind, text := result[0], result[1:]; kind {
	case resultValue:
		if err := json.Unmarshal(text, &value); err != nil {
			var zero T
			return zero, errResultNotStored("the stored JSON does not fit "+reflect.TypeFor[T]().String(), err)
		}
		return value, nil
	case resultError:
		return value, &ReplayedError{Message: string(text)}
	case resultNotStored:
		return value, errResultNotStored(string(text), nil)
	default:
		return value, errUnreadable(fmt.Sprintf("its result has format %d, which this release does not know", kind))
	}
}

func fingerprintInput(input any) (sum [sha256.Size]byte, err error) {
	if input != nil {
		err = checkType(reflect.TypeOf(input))
	}
	var text []byte
	if err == nil {
		text, err = json.Marshal(input)
	}
	if err != nil {
		return sum, fmt.Errorf("idem: Call.Input cannot be compared: %w", err)
	}
	return fingerprint.OfJSON(text), nil
}

func checkStorable[T any]() error {
	if err := checkType(reflect.TypeFor[T]()); err != nil {
		return fmt.Errorf("idem: the result cannot be stored: %w", err)
	}
	return nil
}

var checkedTypes sync.Map // reflect.Type to error

// checkType finds, before any work runs, the types that JSON cannot hold or
// would silently turn into {}, which would make all their values look alike.
func checkType(t reflect.Type) error {
	verdict, ok := checkedTypes.Load(t)
	if !ok {
		verdict = walkType(t, map[reflect.Type]bool{})
		checkedTypes.Store(t, verdict)
	}
	err, _ := verdict.(error)
	return err
}

func walkType(t reflect.Type, seen map[reflect.Type]bool) error {
	pointer := reflect.PointerTo(t)
	if seen[t] || pointer.Implements(reflect.TypeFor[json.Marshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Errorf("JSON cannot hold a %v", t)
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return walkType(t.Elem(), seen)
	case reflect.Struct:
		return walkFields(t, seen)
	default:
		return nil
	}
}

func walkFields(t reflect.Type, seen map[reflect.Type]bool) error {
	visible := t.NumField() == 0
	for _, field := range reflect.VisibleFields(t) {
		if !field.IsExported() {
			continue
		}
		visible = true
		if field.Anonymous || len(field.Index) > 1 && t.Field(field.Index[0]).Tag.Get("json") == "-" || field.Tag.Get("json") == "-" {
			continue
		}
		if err := walkType(field.Type, seen); err != nil {
			return err
		}
	}
	if !visible {
		return fmt.Errorf("%v has no exported fields, so JSON would drop all of it: export them, or add a MarshalJSON method", t)
	}
	return nil
}
