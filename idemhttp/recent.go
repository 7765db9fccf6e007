package idemhttp

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"sync/atomic"

	"github.com/idem/idem"
)

const recentSets = 1 << 14

// recent is a cache that maps each of up to 32,000 recent requests to its record.
// A retry with exactly the same bytes is then neither parsed nor hashed again, and
// costs the store a read in place of a claim.
//
// Requests are told apart by a GCM tag under a key that never leaves the process.
// That is a universal hash: nobody can construct two requests with one tag, and
// no request's content is kept.
type recent struct {
	mac  cipher.AEAD
	sets *[recentSets][2]recentEntry
}

type requestTag [16]byte

func (t *requestTag) half(i int) uint64 { return binary.LittleEndian.Uint64(t[8*i:]) }

// recentEntry fills a cache line and needs no lock. The owner is XORed with the whole tag.
// So an entry that is half written, or that belongs to another request, yields an owner that
// no record has, and the request is handled as if the cache had missed.
type recentEntry struct {
	check  atomic.Uint64
	id     [4]atomic.Uint64
	owner  [2]atomic.Uint64
	toggle atomic.Bool // the first entry of a set is the older if both have the same value here
}

// newRecent returns an empty cache. It returns nil in FIPS 140-only mode, which forbids GCM with a chosen nonce.
func newRecent() *recent {
	var key [16]byte
	_, _ = rand.Read(key[:])          // never fails
	block, _ := aes.NewCipher(key[:]) // the key's size is right
	mac, err := cipher.NewGCM(block)
	if err != nil {
		return nil
	}
	return &recent{mac: mac, sets: new([recentSets][2]recentEntry)}
}

// find returns the tag's entry, or else the older of the two entries in the tag's set, which the tag would replace.
func (r *recent) find(tag *requestTag) (entry *recentEntry, found bool) {
	set := &r.sets[tag.half(0)%recentSets]
	for way := range set {
		if set[way].check.Load() == tag.half(1) {
			return &set[way], true
		}
	}
	if set[0].toggle.Load() != set[1].toggle.Load() {
		return &set[1], false
	}
	return &set[0], false
}

func (e *recentEntry) load(tag *requestTag, receipt *idem.Receipt) {
	for i := range e.id {
		binary.LittleEndian.PutUint64(receipt.ID[8*i:], e.id[i].Load())
	}
	for i := range e.owner {
		binary.LittleEndian.PutUint64(receipt.Owner[8*i:], e.owner[i].Load()^tag.half(i))
	}
}

func (e *recentEntry) store(tag *requestTag, receipt idem.Receipt) {
	for i := range e.id {
		e.id[i].Store(binary.LittleEndian.Uint64(receipt.ID[8*i:]))
	}
	for i := range e.owner {
		e.owner[i].Store(binary.LittleEndian.Uint64(receipt.Owner[8*i:]) ^ tag.half(i))
	}
	previous := e.check.Swap(tag.half(1))
	if previous != tag.half(1) {
		e.toggle.Store(!e.toggle.Load()) // so the other entry of the set is replaced next
	}
}

// tagRequest sets x.tag from everything that decides which record the request belongs to, and whether
// it matches that record. It reports false for a request that is not cached.
func (x *exchange) tagRequest() bool {
	g, r, parts := x.guard, &x.request, &x.parts
	if g.recent == nil || parts.Body.File != nil || g.options.Strategy == StrategyWebhook { // a webhook has no fingerprint, so the cache would save nothing
		return false
	}
	// A small body's buffer usually has free capacity. Appending the other parts to it saves copying the body.
	body := parts.Body.Bytes
	var text []byte
	if len(body) <= smallBuffer {
		text, body = body, nil
	}
	text = appendPart(appendPart(appendPart(text, r.Key), r.Scope), r.Credentials)
	text = appendPart(appendPart(appendPart(text, parts.Method), parts.Host), parts.Path)
	text = appendPart(appendPart(appendPart(text, parts.Query), parts.ContentType), r.Variant)
	// The text ends in a marker that is never zero. Zeros then pad it to whole blocks, on which GCM is quickest.
	mark := uint64(1)
	if parts.Compressed {
		mark = 2
	}
	text = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(text, mark), 0)
	text = text[:len(text)&^(aes.BlockSize-1)]
	if body == nil {
		g.recent.mac.Seal(x.tag[:0], g.nonce[:], nil, text)
	} else {
		x.tag = requestTag(g.recent.mac.Seal(nil, g.nonce[:], text, body)[len(text):])
	}
	return true
}

// appendPart appends a part and then its length. The length comes last because the body, at the front, has no length before it.
func appendPart[T string | []byte](text []byte, part T) []byte {
	if len(part) > 0 {
		text = append(text, part...)
	}
	return binary.LittleEndian.AppendUint32(text, uint32(len(part)))
}

// replayRecent answers a request that the guard has recently seen, byte for byte, from the record that it belonged to then.
// If it has no replay, the entry that it returns, unless that is nil, is the place to cache this request.
func (x *exchange) replayRecent() (entry *recentEntry, answer idem.Answer) {
	tagged := x.tagRequest()
	if !tagged {
		return nil, answer
	}
	entry, found := x.guard.recent.find(&x.tag)
	if found {
		entry.load(&x.tag, &answer.Receipt)
		answer.Result, answer.Replayed = x.guard.engine.Replay(&x.request, &answer.Receipt)
	}
	return entry, answer
}
