package verify

import (
	"crypto/hmac"
	"crypto/sha256"
	"hash"
	"sync"
)

// MAC computes HMAC-SHA256 without setting the key up again for each message. It is safe for concurrent use.
type MAC struct{ states sync.Pool }

// Message computes the MAC of one message. It must not be used after Finish.
type Message struct {
	hash.Hash
	// Scratch is a buffer in which the caller can put the message together.
	Scratch []byte
	key     *MAC
}

// NewMAC returns a MAC that keeps secret.
func NewMAC(secret []byte) *MAC {
	k := &MAC{}
	k.states.New = func() any { return &Message{Hash: hmac.New(sha256.New, secret), key: k} }
	return k
}

// Start begins a message.
func (k *MAC) Start() *Message {
	s, _ := k.states.Get().(*Message)
	s.Reset()
	s.Scratch = s.Scratch[:0]
	return s
}

// Finish returns the MAC of the message.
func (s *Message) Finish() [sha256.Size]byte {
	defer s.key.states.Put(s)
	s.Scratch = s.Sum(s.Scratch[:0])
	return [sha256.Size]byte(s.Scratch)
}
