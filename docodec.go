package idem

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/idem/idem/internal/fingerprint"
)

// The first byte of a result that Do stored says what follows.
const (
	resultValue     = 1 // JSON
	resultError     = 2 // the error's text
	resultNotStored = 3 // the reason why the value is missing

	maxCallResult = 4 << 20
)

// encodeValue encodes the value of a call for the store. If it fails, it still returns a result to store, which says why the value is missing.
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
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber() // a float64 would round a large number behind an interface
		if err := decoder.Decode(&value); err != nil {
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
	// The input is encoded through a pointer, so that methods such as big.Int's MarshalJSON are found.
	value := reflect.ValueOf(&input)
	if input != nil {
		value = reflect.New(reflect.TypeOf(input))
		value.Elem().Set(reflect.ValueOf(input))
	}
	text, err := json.Marshal(value.Interface())
	if err == nil && bytes.Contains(text, []byte("{}")) {
		err = checkValue(value)
	}
	if err != nil {
		return sum, fmt.Errorf("idem: Call.Input cannot be compared: %w", err)
	}
	return fingerprint.OfJSON(text), nil
}
