package idem

import (
	"encoding/binary"
	"fmt"

	"github.com/idem/idem/wire"
)

// The tags of the optional fields in format 2. A later release can add a field without a new format.
// It chooses an even tag if older releases may skip the field, and an odd tag if they must refuse the record.
const (
	tagOrigin        = 1
	tagFormat1Caller = 3
	tagReopened      = 5
	tagFirstLogPage  = 7
	tagVariant       = 9
)

// reopening says that a request may claim an unknown record, and why. The numbers are stored.
type reopening uint8

const (
	notReopened reopening = 0
	// reopenedToResume lets the same request resume after its finished steps. Operators still see the record as unknown.
	reopenedToResume reopening = 1
	// reopenedAsFree is a record that has been released. It reads as absent, and any request may claim it unless it has finished steps.
	reopenedAsFree reopening = 2
)

// metaFields are the optional parts of a record's Meta. The first attempt at an operation has none.
type metaFields struct {
	// origin is the owner of the operation's first attempt. The ids of its steps come from it.
	origin Owner
	// format1Caller says that the caller's hash is over [Request.Format1Credentials].
	format1Caller bool
	reopened      reopening
	// firstLogPage is the number of the first page of the operation's step log.
	firstLogPage uint64
	// variant is the hash of [Request.Variant].
	variant [variantHashSize]byte
}

// appendTo encodes the fields that are set, as one text.
func (f *metaFields) appendTo(dst []byte) []byte {
	var buf [64]byte
	block := buf[:0]
	if f.origin != (Owner{}) {
		block = wire.Append(append(block, tagOrigin), f.origin[:])
	}
	if f.format1Caller {
		block = wire.Append(append(block, tagFormat1Caller), "")
	}
	if f.reopened != notReopened {
		block = wire.Append(append(block, tagReopened), []byte{byte(f.reopened)})
	}
	if f.firstLogPage != 0 {
		block = wire.Append(append(block, tagFirstLogPage), binary.BigEndian.AppendUint64(nil, f.firstLogPage))
	}
	if f.variant != [variantHashSize]byte{} {
		block = wire.Append(append(block, tagVariant), f.variant[:])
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
		case tag == tagOrigin && len(value) == len(f.origin):
			f.origin = Owner(value)
		case tag == tagFormat1Caller:
			f.format1Caller = true
		case tag == tagReopened && len(value) == 1 && reopening(value[0]) <= reopenedAsFree:
			f.reopened = reopening(value[0])
		case tag == tagFirstLogPage && len(value) == 8:
			f.firstLogPage = binary.BigEndian.Uint64(value)
		case tag == tagVariant && len(value) == variantHashSize:
			f.variant = [variantHashSize]byte(value)
		case tag%2 == 1:
			return errUnreadable(fmt.Sprintf("this release does not understand its field %d", tag))
		}
	}
	return nil
}
