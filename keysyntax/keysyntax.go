// Package keysyntax reads an idempotency key as callers send it, over any protocol. Packages idemhttp
// and idemgrpc use it, and so can an adapter of your own.
package keysyntax

import (
	"errors"
	"fmt"
	"strings"

	"github.com/idem/idem"
)

const maxKeySize = 255

// Parse returns the key in the lines of a header. A key has 1 to 255 printable ASCII characters, may be in
// quotes, and must be the same on every line. Pass an error to [Invalid], which makes a refusal of it.
func Parse(lines []string) (key string, _ error) {
	if len(lines) == 0 {
		return "", errors.New("is absent")
	}
	for i, line := range lines {
		spelled, err := spellKey(line)
		if err != nil {
			return "", err
		} else if i > 0 && spelled != key {
			return "", errors.New("is there twice, with different keys")
		}
		key = spelled
	}
	return key, nil
}

// Invalid is the refusal for an error of [Parse] at a place such as "Idempotency-Key header".
func Invalid(place string, err error) *idem.Error {
	return &idem.Error{Code: idem.ErrKeyInvalid, Detail: fmt.Sprintf(
		"The %s %v. Send one key of 1 to %d printable ASCII characters, such as a UUID.", place, err, maxKeySize)}
}

// Missing is the refusal for a request without a key, which needs a place such as "an Idempotency-Key header".
func Missing(place string) *idem.Error {
	return &idem.Error{Code: idem.ErrKeyMissing, Detail: "This request needs " + place +
		". Make one value for the operation, such as a UUID, and send it with every retry."}
}

func spellKey(line string) (string, error) {
	key := trimSpace(line)
	for i := range len(key) {
		if key[i] < ' ' || key[i] > '~' {
			return "", fmt.Errorf("has byte 0x%02X at position %d", key[i], i+1)
		}
	}
	if key != "" && key[0] == '"' {
		var ok bool
		key, ok = unquote(key)
		if !ok {
			return "", errors.New("starts with a quote but is not one quoted string")
		}
	}
	switch {
	case trimSpace(key) == "":
		return "", errors.New("is blank")
	case len(key) > maxKeySize:
		return "", fmt.Errorf("has %d characters", len(key))
	}
	return key, nil
}

func trimSpace(text string) string { return strings.Trim(text, " \t") }

// unquote reads a string of RFC 8941, in which only a quote and a backslash are escaped.
func unquote(quoted string) (string, bool) {
	text := make([]byte, 0, len(quoted))
	for i := 1; i < len(quoted); i++ {
		switch quoted[i] {
		case '"':
			return string(text), i == len(quoted)-1
		case '\\':
			i++
			if i == len(quoted) || quoted[i] != '"' && quoted[i] != '\\' {
				return "", false
			}
		}
		text = append(text, quoted[i])
	}
	return "", false
}
