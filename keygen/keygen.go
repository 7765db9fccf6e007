// Package keygen makes idempotency keys. Make one for each operation, and keep
// it for the retries: a key that is made again for each attempt protects nothing.
package keygen

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/idem/idem/wire"
)

// UUID returns a random UUID, of version 4. It is the right key unless you have a reason for another.
func UUID() string { return uuid.NewString() }

// UUIDv7 returns a UUID that sorts by time, and shows when it was made.
func UUIDv7() string { return uuid.Must(uuid.NewV7()).String() } // the system's randomness never fails

// Compact returns a random UUID without its dashes, for fields of 32 characters.
func Compact() string {
	id := uuid.New()
	return hex.EncodeToString(id[:])
}

// maxTextSize limits an id or a prefix, so that the whole key has at most 255 characters.
const maxTextSize = 200

// Business returns id, the time and 80 random bits, as in order-42-20270102T121540Z-QX7K2M4ZJ5AB3CDE,
// which people can find in logs. Each call gives another key, also for the same id.
func Business(id string) (string, error) {
	if err := checkText("id", id); err != nil {
		return "", err
	}
	return id + time.Now().UTC().Format("-20060102T150405Z-") + rand.Text()[:16], nil
}

// Hash returns the same key for the same parts, on any machine and in every release. So a
// process that has crashed can make it again. The parts must tell apart all operations that are
// meant to differ, such as "refund", an order's id and the refund's number.
func Hash(parts ...string) (string, error) {
	if len(parts) == 0 {
		return "", errors.New("keygen: a hash needs at least one part")
	}
	// A blank part is often an id that failed to load, which would give all operations the same key.
	if i := slices.IndexFunc(parts, func(part string) bool { return strings.TrimSpace(part) == "" }); i >= 0 {
		return "", fmt.Errorf("keygen: part %d of the hash is blank", i+1)
	}
	var text []byte
	for _, part := range parts {
		text = wire.Append(text, part)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:]), nil
}

func checkText(what, text string) error {
	switch {
	case text == "":
		return fmt.Errorf("keygen: the %s is empty", what)
	case len(text) > maxTextSize:
		return fmt.Errorf("keygen: the %s has %d characters, and can have %d", what, len(text), maxTextSize)
	case strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }):
		return fmt.Errorf("keygen: the %s %q can have only printable ASCII, with no space or quote", what, text)
	}
	return nil
}
