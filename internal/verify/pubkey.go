package verify

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
)

const (
	pemStart      = "-----BEGIN"
	ed25519Prefix = "whpk_"
	minRSABits    = 2048
)

// IsPublicKey reports whether text looks like a key, and not like the name of a file.
func IsPublicKey(text string) bool {
	return strings.Contains(text, pemStart) || strings.HasPrefix(text, ed25519Prefix) || strings.HasPrefix(text, "MII")
}

var errNotAKey = errors.New("this is not a public key: give a PEM public key or certificate, its bare base64, or a whpk_ key")

// ParsePublicKey reads a PEM key or certificate, of which only the first counts, the bare
// base64 that Alipay gives, or a key of Standard Webhooks. Its errors never show the text.
func ParsePublicKey(text string) (crypto.PublicKey, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if encoded, found := strings.CutPrefix(text, ed25519Prefix); found {
		if key, err := base64.StdEncoding.DecodeString(encoded); err == nil && len(key) == ed25519.PublicKeySize {
			return ed25519.PublicKey(key), nil
		}
		return nil, errNotAKey
	}
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
		if err != nil {
			return nil, errNotAKey
		}
		block = &pem.Block{Bytes: der}
	}
	key, err := parseBlock(block)
	if rsaKey, isRSA := key.(*rsa.PublicKey); err == nil && isRSA && rsaKey.N.BitLen() < minRSABits {
		return nil, fmt.Errorf("the RSA key has %d bits, and must have at least %d", rsaKey.N.BitLen(), minRSABits)
	}
	return key, err
}

func parseBlock(block *pem.Block) (key crypto.PublicKey, err error) {
	switch {
	case strings.Contains(block.Type, "PRIVATE"):
		return nil, errors.New("this is a private key: give the public key of the one who signs")
	case block.Type == "RSA PUBLIC KEY":
		key, err = x509.ParsePKCS1PublicKey(block.Bytes)
	case block.Type == "CERTIFICATE":
		var certificate *x509.Certificate
		certificate, err = x509.ParseCertificate(block.Bytes)
		if err == nil {
			key = certificate.PublicKey
		}
	default:
		key, err = x509.ParsePKIXPublicKey(block.Bytes)
	}
	if err != nil {
		return nil, errNotAKey
	}
	return key, nil
}
