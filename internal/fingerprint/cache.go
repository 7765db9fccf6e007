package fingerprint

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"sync"

	"github.com/idem/idem/internal/wire"
)

const cacheSets = 1 << 14

// Cache remembers the fingerprints of about 30,000 recent requests, so that a
// retry with the same bytes is not parsed again.
//
// Entries are found by a GCM tag under a key that never leaves the process. That
// is a universal hash: nobody can construct two requests with one tag, and no
// request's content is kept.
type Cache struct {
	mac  cipher.AEAD
	sets *[cacheSets]cacheSet
}

type cacheTag [16]byte

type cacheSet struct {
	mu     sync.Mutex
	tags   [2]cacheTag
	sums   [2]Sum
	oldest uint8
	_      [23]byte // two cache lines each
}

// NewCache returns nil, which is no cache, where policy forbids GCM with a chosen nonce.
func NewCache() *Cache {
	var key [16]byte
	_, _ = rand.Read(key[:])          // never fails
	block, _ := aes.NewCipher(key[:]) // the key's size is right
	mac, err := cipher.NewGCM(block)
	if err != nil {
		return nil
	}
	return &Cache{mac: mac, sets: new([cacheSets]cacheSet)}
}

func (c *Cache) tag(s *scanner, nonce []byte, req *Request) cacheTag {
	head := wire.Append(s.out[:0], req.Method)
	head = wire.Append(head, req.Host)
	head = wire.Append(head, req.Path)
	head = wire.Append(head, req.Query)
	head = wire.Append(head, req.ContentType)
	if req.Compressed {
		head = append(head, 1)
	} else {
		head = append(head, 0)
	}
	// GCM is quickest over one input, but a large body is not worth copying.
	if len(req.Body.Bytes) <= 4<<10 {
		s.out = append(head, req.Body.Bytes...)
		s.sorted = c.mac.Seal(s.sorted[:0], nonce, nil, s.out)
	} else {
		s.out = head
		s.sorted = c.mac.Seal(s.sorted[:0], nonce, head, req.Body.Bytes)
	}
	return cacheTag(s.sorted[len(s.sorted)-len(cacheTag{}):])
}

func (c *Cache) set(tag cacheTag) *cacheSet {
	return &c.sets[binary.LittleEndian.Uint32(tag[:])%cacheSets]
}

func (c *Cache) get(tag cacheTag) (sum Sum, ok bool) {
	set := c.set(tag)
	set.mu.Lock()
	for way := range set.tags {
		if set.tags[way] == tag {
			sum, ok = set.sums[way], true
		}
	}
	set.mu.Unlock()
	return sum, ok
}

func (c *Cache) put(tag cacheTag, sum Sum) {
	set := c.set(tag)
	set.mu.Lock()
	set.tags[set.oldest], set.sums[set.oldest] = tag, sum
	set.oldest ^= 1
	set.mu.Unlock()
}
