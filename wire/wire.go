// Package wire writes and reads the two building blocks of idem's stored formats: unsigned varints,
// and byte strings that start with their length. An adapter can use it to encode the results that it stores.
package wire

import "encoding/binary"

// AppendUint appends n as an unsigned varint.
func AppendUint(dst []byte, n uint64) []byte { return binary.AppendUvarint(dst, n) }

// Append appends the length of text and then text, so that "ab", "c" and "a", "bc" give different bytes.
func Append[T string | []byte](dst []byte, text T) []byte {
	if len(text) == 0 {
		return append(dst, 0)
	}
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

// Reader reads values from the front of a byte string. Once a value is cut short, every
// method returns zero and OK reports false, so the caller needs to check only at the end.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader returns a Reader of data. The byte slices that the Reader returns point into data.
func NewReader(data []byte) Reader { return Reader{rest: data} }

// OK reports whether every value so far was complete.
func (r *Reader) OK() bool { return !r.failed }

// Rest returns what has not been read.
func (r *Reader) Rest() []byte { return r.rest }

// Uint reads what AppendUint wrote.
func (r *Reader) Uint() uint64 {
	if rest := r.rest; len(rest) > 0 && rest[0] < 0x80 {
		r.rest = rest[1:]
		return uint64(rest[0])
	}
	return r.longUint()
}

func (r *Reader) longUint() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// Count reads the length of a list whose items take at least a byte each.
// A length that the remaining bytes cannot hold is an error, so corrupt data cannot cause a huge loop or allocation.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.fail()
		return 0
	}
	return int(n)
}

// Fixed reads the next n bytes.
func (r *Reader) Fixed(n int) []byte {
	if n > len(r.rest) {
		r.fail()
		return nil
	}
	head := r.rest[:n:n]
	r.rest = r.rest[n:]
	return head
}

// Bytes reads what Append wrote.
func (r *Reader) Bytes() []byte {
	if rest := r.rest; len(rest) > 0 && rest[0] < 0x80 && int(rest[0]) < len(rest) { // a one-byte length
		end := 1 + int(rest[0])
		r.rest = rest[end:]
		return rest[1:end:end]
	}
	return r.Fixed(r.Count())
}

// Text reads what Append wrote, as a copy.
func (r *Reader) Text() string { return string(r.Bytes()) }

func (r *Reader) fail() { r.rest, r.failed = nil, true }
