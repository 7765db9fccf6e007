// Package protosum reduces a call to a hash that is equal for messages that mean the same.
//
// A message's encoding differs between builds, and reflection is slow. So the message is encoded,
// and the fields of that encoding are walked into a canonical one: in order of number, with map
// entries in order of their bytes, one NaN, and the same done inside each Any of a known type. Whatever is unknown or
// nested too deep is hashed as bytes. That can get a retry refused, but never makes two different messages equal.
//
// Fingerprints are stored. A change to the canonical form turns retries of
// stored calls into key-reused refusals, so a golden test pins it.
package protosum

import (
	"crypto/sha256"

	"google.golang.org/protobuf/proto"

	"github.com/idem/idem/wire"
)

// Without Deterministic, a lazily decoded field would come out as its sender wrote it.
var (
	encoding = proto.MarshalOptions{AllowPartial: true, Deterministic: true}
	decoding = proto.UnmarshalOptions{AllowPartial: true}
)

// Summer holds the buffers of one fingerprint at a time. The zero value is ready.
type Summer struct {
	encoded, canonical []byte
	sorter             sorter
}

// Sum returns the fingerprint of a call. It fails if the message cannot be encoded.
func (s *Summer) Sum(method string, message proto.Message) (sum [sha256.Size]byte, err error) {
	s.encoded, err = encoding.MarshalAppend(s.encoded[:0], message)
	if err != nil {
		return sum, err
	}
	s.canonical = s.appendMessage(wire.Append(s.canonical[:0], method), s.encoded, shapeOf(message.ProtoReflect().Descriptor()), maxDepth)
	return sha256.Sum256(s.canonical), nil
}

// Restore puts the message of the latest Sum back as it was then.
func (s *Summer) Restore(message proto.Message) error { return decoding.Unmarshal(s.encoded, message) }

// Size returns about how many bytes the Summer holds on to.
func (s *Summer) Size() int { return cap(s.encoded) + cap(s.canonical) + cap(s.sorter.copied) }
