package lockqueue

import (
	"errors"

	"github.com/idem/idem/wire"
)

// format is the first byte of a stored bucket. docs/format.md describes the rest.
const format = 1

var errFormat = errors.New("its locks have a format that this release cannot read: upgrade idem")

func (b *bucket) encode() []byte {
	data := append(make([]byte, 0, 32+50*len(b.entries)), format)
	for _, n := range []int64{b.token, b.written, b.streak} {
		data = wire.AppendUint(data, uint64(n))
	}
	for i := range b.entries {
		e := &b.entries[i]
		data = append(data, e.id[:]...)
		data = append(data, e.owner[:]...)
		data = wire.AppendUint(data, uint64(e.expires))
		data = wire.AppendUint(data, uint64(e.arrived))
	}
	return data
}

// decode reads a stored bucket. Empty data is a bucket that has never been used.
func decode(data []byte) (b bucket, err error) {
	if len(data) == 0 {
		return b, nil
	}
	r := wire.NewReader(data[1:])
	b.token, b.written, b.streak = int64(r.Uint()), int64(r.Uint()), int64(r.Uint())
	for len(r.Rest()) > 0 {
		var e entry
		copy(e.id[:], r.Fixed(len(e.id)))
		copy(e.owner[:], r.Fixed(len(e.owner)))
		e.expires, e.arrived = int64(r.Uint()), int64(r.Uint())
		b.entries = append(b.entries, e)
	}
	if data[0] != format || !r.OK() {
		return bucket{}, errFormat
	}
	return b, nil
}
