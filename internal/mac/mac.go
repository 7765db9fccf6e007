// Package mac computes HMAC-SHA256 without setting the key up again for each message.
package mac

import (
	"crypto/hmac"
	"crypto/sha256"
	"hash"
	"sync"
)

// Key is safe for concurrent use.
type Key struct{ states sync.Pool }

// State takes one message, and must not be used after Finish.
type State struct {
	hash.Hash
	// Scratch is room for putting the message together.
	Scratch []byte
	key     *Key
}

// New keeps secret.
func New(secret []byte) *Key {
	k := &Key{}
	k.states.New = func() any { return &State{Hash: hmac.New(sha256.New, secret), key: k} }
	return k
}

// Start begins a message.
func (k *Key) Start() *State {
	s, _ := k.states.Get().(*State)
	s.Reset()
	s.Scratch = s.Scratch[:0]
	return s
}

// Finish ends the message.
func (s *State) Finish() [sha256.Size]byte {
	defer s.key.states.Put(s)
	s.Scratch = s.Sum(s.Scratch[:0])
	return [sha256.Size]byte(s.Scratch)
}
