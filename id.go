package idem

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"

	"github.com/idem/idem/wire"
)

// Identity is what makes two requests the same operation. Every part is
// compared byte for byte.
type Identity struct {
	Namespace string // the application, when several share a store
	Strategy  string // how the key was found, such as "key" or "call"
	Op        string // the operation; empty for a key sent over HTTP
	Scope     string // the caller or tenant
	Key       string
}

// ID returns the name of the identity's record. It is part of the stored
// format: a change would make every stored operation run again.
func (i Identity) ID() ID {
	var buf [128]byte
	return sha256.Sum256(i.appendTo(buf[:0]))
}

func (i *Identity) appendTo(dst []byte) []byte {
	dst = wire.Append(dst, i.Namespace)
	dst = wire.Append(dst, i.Strategy)
	dst = wire.Append(dst, i.Op)
	dst = wire.Append(dst, i.Scope)
	return wire.Append(dst, i.Key)
}

// ID names a record in a store.
type ID [sha256.Size]byte

// String returns the ID in hexadecimal.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// Owner is the random token of one claim. It also serves as the version of an
// unfinished record, since it changes whenever the record is taken over.
type Owner [16]byte

// newOwner returns a random Owner that starts with the engine's mark, by which an engine recognises its own runs.
func newOwner(mark uint64) (owner Owner) {
	binary.LittleEndian.PutUint64(owner[:8], mark)
	binary.LittleEndian.PutUint64(owner[8:], rand.Uint64())
	return owner
}

func (o Owner) mark() uint64 { return binary.LittleEndian.Uint64(o[:8]) }
