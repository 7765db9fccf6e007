package idem

import (
	"fmt"

	"github.com/idem/idem/internal/wire"
)

// The tags of the optional fields in format 2. A later release can add a field without a new format.
// It chooses an even tag if older releases may skip the field, and an odd tag if they must refuse the record.
const (
	tagOrigin        = 1
	tagFormat1Caller = 3
)

// metaFields are the optional parts of a record's Meta. A first attempt has none.
type metaFields struct {
	// origin is the owner of the operation's first attempt. The ids of its steps come from it.
	origin Owner
	// format1Caller says that the caller's hash is over [Request.Format1Credentials].
	format1Caller bool
}

// appendTo encodes the fields that are set, as one text.
func (f *metaFields) appendTo(dst []byte) []byte {
	var buf [64]byte
	block := buf[:0]
	if f.origin != (Owner{}) {
		block = wire.Append(wire.AppendUint(block, tagOrigin), f.origin[:])
	}
	if f.format1Caller {
		block = wire.Append(wire.AppendUint(block, tagFormat1Caller), "")
	}
	return wire.Append(dst, block)
}

func (f *metaFields) decode(block []byte) error {
	*f = metaFields{}
	reader := wire.NewReader(block)
	for len(reader.Rest()) > 0 {
		tag, value := reader.Uint(), reader.Bytes()
		switch {
		case !reader.OK():
			return errMetaCutShort()
		case tag == tagOrigin:
			copy(f.origin[:], value)
		case tag == tagFormat1Caller:
			f.format1Caller = true
		case tag%2 == 1:
			return errUnreadable(fmt.Sprintf("it has the field %d, which this release does not know", tag))
		}
	}
	return nil
}
