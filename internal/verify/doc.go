// Package verify holds the keys that signatures are checked with: secrets for HMAC, and public keys in the forms
// that their owners hand out. Its packages webhook and jwtauth check the signatures of webhooks and of JWTs.
package verify
