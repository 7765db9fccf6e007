// Package cryptstore encrypts what another store keeps: each record's result, and its key, scope, path and labels.
// Ids, states and times stay in the clear, since the store works with them.
package cryptstore

import (
	"bytes"
	"context"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

// sealedMark starts every encrypted value. It matches no format of a plain record, so an instance without keys refuses the record.
const sealedMark = "\xE1idem\x00\x01"

// Each value is bound to its record's id and to one of these parts, so that no value can be copied into another's place.
const (
	metaPart   = 'm'
	resultPart = 'r'
)

// Store is an [idem.Store] around another.
type Store struct {
	idem.Store
	ciphers []cipher.AEAD
}

// New returns a store that encrypts what it passes to store. Each key is 32 bytes in base64. The first key encrypts,
// and all of them decrypt, so you can change keys by putting a new one first. Its errors never show a key.
//
// Records that were stored without encryption stay readable. A request whose record cannot be
// decrypted is refused, so its work never runs again.
func New(store idem.Store, keys ...string) (*Store, error) {
	if len(keys) == 0 {
		return nil, errors.New("there is no encryption key: make one with openssl rand -base64 32")
	}
	s := &Store{Store: store}
	for i, text := range keys {
		key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
		if err != nil || len(key) != chacha20poly1305.KeySize {
			return nil, fmt.Errorf("encryption key %d is not 32 bytes in base64: make one with openssl rand -base64 32", i+1)
		}
		aead, err := chacha20poly1305.NewX(key) // whose nonces are long enough to be random, for any number of records
		if err != nil {
			return nil, err
		}
		s.ciphers = append(s.ciphers, aead)
	}
	return s, nil
}

const sealedHead = len(sealedMark) + chacha20poly1305.NonceSizeX

func (s *Store) seal(id idem.ID, part byte, plain []byte) []byte {
	sealed := append(make([]byte, 0, sealedHead+len(plain)+chacha20poly1305.Overhead), sealedMark...)[:sealedHead]
	_, _ = rand.Read(sealed[len(sealedMark):]) // never fails
	return s.ciphers[0].Seal(sealed, sealed[len(sealedMark):], plain, append(id[:], part))
}

func (s *Store) open(id idem.ID, part byte, stored []byte) (plain []byte, ok bool) {
	if !bytes.HasPrefix(stored, []byte(sealedMark)) {
		return stored, true
	}
	for i := 0; i < len(s.ciphers) && len(stored) >= sealedHead; i++ {
		if plain, err := s.ciphers[i].Open(nil, stored[len(sealedMark):sealedHead], stored[sealedHead:], append(id[:], part)); err == nil {
			return plain, true
		}
	}
	return stored, false
}

var errUndecryptable = errors.New("no encryption key fits a record: add the key that it was written with")

func (s *Store) decrypt(id idem.ID, record idem.Record, err error) (idem.Record, error) {
	if err != nil {
		return record, err
	}
	var metaOK, resultOK bool
	record.Meta, metaOK = s.open(id, metaPart, record.Meta)
	record.Result, resultOK = s.open(id, resultPart, record.Result)
	if !metaOK || !resultOK {
		return idem.Record{}, storekit.Unavailable("the record for this key cannot be decrypted", errUndecryptable)
	}
	return record, nil
}

// Claim implements [idem.Store].
func (s *Store) Claim(ctx context.Context, claim idem.Claim) (idem.Record, error) {
	claim.Meta = s.seal(claim.ID, metaPart, claim.Meta)
	record, err := s.Store.Claim(ctx, claim)
	return s.decrypt(claim.ID, record, err)
}

// Get implements [idem.Store].
func (s *Store) Get(ctx context.Context, id idem.ID) (idem.Record, error) {
	record, err := s.Store.Get(ctx, id)
	return s.decrypt(id, record, err)
}

// Finish implements [idem.Store].
func (s *Store) Finish(ctx context.Context, finish idem.Finish) error {
	if finish.State == idem.Done {
		finish.Result = s.seal(finish.ID, resultPart, finish.Result)
	}
	return s.Store.Finish(ctx, finish)
}

// List implements [idem.Store]. A record that cannot be decrypted is listed as it is stored.
func (s *Store) List(ctx context.Context, query idem.Query) (idem.Page, error) {
	page, err := s.Store.List(ctx, query)
	for i := range page.Records {
		record := &page.Records[i]
		record.Meta, _ = s.open(record.ID, metaPart, record.Meta)
	}
	return page, err
}
