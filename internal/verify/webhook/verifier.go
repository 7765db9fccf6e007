package webhook

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/verify"
)

// Delivery is a request from a sender, or from someone who claims to be one.
type Delivery struct {
	Request interface {
		// Header takes a name in canonical form.
		Header(name string) []string
	}
	Body fingerprint.Body
	// Whole returns a prefix followed by the body, in memory, for the checks that cannot stream.
	Whole interface {
		WithPrefix(prefix string) ([]byte, error)
	}
	// IDFields are the signed fields that make up the id, where that is not the sender's usual one.
	IDFields []string

	fields      []field
	fieldsFault error
}

func (d *Delivery) header(name string) string {
	if lines := d.Request.Header(name); len(lines) > 0 {
		return lines[0]
	}
	return ""
}

func (d *Delivery) writeBody(to hash.Hash) error {
	if d.Body.File == nil {
		to.Write(d.Body.Bytes)
		return nil
	}
	_, err := io.Copy(to, d.Body.Reader())
	return err
}

// Rejection says why a delivery is not accepted as the sender's, in words fit for a caller.
type Rejection string

func (r Rejection) Error() string { return string(r) }

const mismatch = Rejection("its signature does not match its content under any of the configured keys")

func malformed(name string) Rejection {
	return Rejection("its " + name + " is missing or malformed")
}

// Verifier checks the signatures of one sender. Any of its keys may match, so that they can be rotated.
type Verifier struct {
	sender    *Sender
	tolerance time.Duration
	secrets   []secret
	rsa       []*rsa.PublicKey
	ed25519   []ed25519.PublicKey
}

type secret struct {
	bytes []byte
	*verify.MAC
}

// NewVerifier checks that the keys are of the kinds that the sender uses. Its errors never show a key.
func NewVerifier(sender *Sender, secrets, publicKeys []string, tolerance time.Duration) (*Verifier, error) {
	v := &Verifier{sender: sender, tolerance: tolerance}
	if len(secrets) > 0 && sender.secret == nil {
		return nil, fmt.Errorf("%s signs with a private key: give its public key, and no secret", sender.Name)
	}
	for _, text := range secrets {
		text = strings.TrimSpace(text)
		if text == "" {
			return nil, errors.New("a webhook secret is empty, so anyone could sign with it")
		}
		bytes, err := sender.secret(text)
		if err != nil {
			return nil, err
		}
		v.secrets = append(v.secrets, secret{bytes, verify.NewMAC(bytes)})
	}
	for _, text := range publicKeys {
		key, err := verify.ParsePublicKey(text)
		if err != nil {
			return nil, err
		}
		if rsaKey, ok := key.(*rsa.PublicKey); ok && sender.rsa {
			v.rsa = append(v.rsa, rsaKey)
		} else if edKey, ok := key.(ed25519.PublicKey); ok && sender.ed25519 {
			v.ed25519 = append(v.ed25519, edKey)
		} else {
			return nil, fmt.Errorf("%s does not sign with a public key of this kind", sender.Name)
		}
	}
	return v, nil
}

func asText(text string) ([]byte, error) { return []byte(text), nil }

// Verify returns nil, a Rejection, or the error from reading the body.
func (v *Verifier) Verify(d *Delivery) error { return v.sender.verify(v, d) }

func (v *Verifier) checkTime(timestamp, place string) error {
	seconds, err := strconv.ParseUint(timestamp, 10, 40)
	if err != nil {
		return malformed(place)
	}
	if time.Since(time.Unix(int64(seconds), 0)).Abs() > v.tolerance {
		return Rejection(fmt.Sprintf("its timestamp is more than %v from this server's clock", v.tolerance))
	}
	return nil
}

type digest = [sha256.Size]byte

// checkHMAC returns nil if one of the given signatures is the HMAC, under one of the secrets, of the prefixes followed by the body.
func (v *Verifier) checkHMAC(d *Delivery, given []digest, prefixes ...string) error {
	for _, secret := range v.secrets {
		state := secret.Start()
		for _, prefix := range prefixes {
			state.Scratch = append(state.Scratch, prefix...)
		}
		state.Write(state.Scratch)
		err := d.writeBody(state.Hash)
		sum := state.Finish()
		if err != nil || slices.ContainsFunc(given, func(other digest) bool { return subtle.ConstantTimeCompare(sum[:], other[:]) == 1 }) {
			return err
		}
	}
	return mismatch
}

func (v *Verifier) matchesRSA(hashed, signature []byte) bool {
	return slices.ContainsFunc(v.rsa, func(key *rsa.PublicKey) bool {
		return rsa.VerifyPKCS1v15(key, crypto.SHA256, hashed, signature) == nil
	})
}
