package wire_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/idem/idem/wire"
)

func FuzzRoundTrip(f *testing.F) {
	f.Add("名", uint64(1)<<63, make([]byte, 128), uint(3))
	f.Add("", uint64(127), []byte{}, uint(2))
	f.Fuzz(func(t *testing.T, text string, n uint64, blob []byte, cut uint) {
		data := wire.Append(wire.AppendUint(wire.Append(nil, text), n), blob)
		r := wire.NewReader(data)
		if r.Text() != text || r.Uint() != n || !bytes.Equal(r.Bytes(), blob) || !r.OK() || len(r.Rest()) > 0 {
			t.Fatalf("%x is read as something else", data)
		}
		r = wire.NewReader(data[:cut%uint(len(data))])
		if _, _, last := r.Text(), r.Uint(), r.Bytes(); r.OK() || len(last) > 0 {
			t.Fatalf("a part of %x is read as whole", data)
		}
	})
}

func FuzzBytes(f *testing.F) {
	f.Add([]byte("\x02abc"))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01a"))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := wire.NewReader(data)
		got := r.Bytes()
		size, head := binary.Uvarint(data)
		if whole := head > 0 && size <= uint64(len(data)-head); r.OK() != whole {
			t.Fatalf("OK is %v", r.OK())
		} else if whole && (!bytes.Equal(got, data[head:][:size]) || !bytes.Equal(r.Rest(), data[head:][size:])) || cap(got) != len(got) {
			t.Fatalf("got %x, with room for %d, and then %x", got, cap(got), r.Rest())
		}
	})
}
