package protosum

import (
	"encoding/binary"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"
)

// These limit the work for one message, since each level of nesting may copy everything below it.
const (
	maxDepth = 100
	// anyDepth is how many levels an Any counts for, since its content is decoded too.
	anyDepth = 12
)

// appendMessage appends the canonical form of an encoded message.
func (s *Summer) appendMessage(dst, src []byte, of *shape, depth int) []byte {
	switch {
	case depth <= 0:
		return append(dst, src...)
	case of.isAny:
		src = s.repack(src, depth-anyDepth)
	}
	start, copied := len(dst), 0
	inOrder, previous := true, protowire.Number(0)
	for at := 0; at < len(src); {
		number, kind, valueAt, end := nextField(src, at)
		if end < 0 {
			return append(dst[:start], src...)
		}
		f := of.field(number)
		if number < previous || number == previous && f.isMap {
			inOrder = false
		}
		previous, at = number, end
		if f.message == nil && f.floatSize == 0 {
			continue
		}
		dst = s.appendValue(append(dst, src[copied:valueAt]...), src[valueAt:end], number, kind, f, depth)
		copied = end
	}
	dst = append(dst, src[copied:]...)
	if !inOrder {
		s.sorter.sort(dst[start:], of)
	}
	return dst
}

// nextField reads the field at an offset. Its value is src[valueAt:end], without any length prefix. end is negative if the field is malformed.
func nextField(src []byte, at int) (number protowire.Number, kind protowire.Type, valueAt, end int) {
	if at+1 < len(src) && src[at]|src[at+1] < 0x80 { // a tag and a number or length of one byte each
		number, kind = protowire.Number(src[at]>>3), protowire.Type(src[at]&7)
		if kind == protowire.VarintType {
			return number, kind, at + 1, at + 2
		}
		end = at + 2 + int(src[at+1])
		if kind == protowire.BytesType && end <= len(src) {
			return number, kind, at + 2, end
		}
	}
	number, kind, tagSize := protowire.ConsumeTag(src[at:])
	if tagSize < 0 {
		return 0, 0, 0, -1
	}
	valueAt = at + tagSize
	size := protowire.ConsumeFieldValue(number, kind, src[valueAt:])
	if size < 0 {
		return 0, 0, 0, -1
	}
	end = valueAt + size
	if kind == protowire.BytesType {
		_, lengthSize := protowire.ConsumeVarint(src[valueAt:])
		valueAt += lengthSize
	}
	return number, kind, valueAt, end
}

// appendValue appends the canonical form of a value to dst, which ends in the field's tag and length.
// A value whose wire type does not match the field is an unknown field, and is copied as it is.
func (s *Summer) appendValue(dst, value []byte, number protowire.Number, kind protowire.Type, f field, depth int) []byte {
	start := len(dst)
	switch {
	case f.message != nil && !f.isGroup && kind == protowire.BytesType:
		dst = s.appendMessage(dst, value, f.message, depth-1)
		if size := len(dst) - start; size != len(value) { // an Any in it was repacked
			dst = slices.Replace(dst, start-protowire.SizeVarint(uint64(len(value))), start, protowire.AppendVarint(nil, uint64(size))...)
		}
		return dst
	case f.isGroup && kind == protowire.StartGroupType:
		content, _ := protowire.ConsumeGroup(number, value)
		return append(s.appendMessage(dst, content, f.message, depth-1), value[len(content):]...)
	}
	dst = append(dst, value...)
	if f.floatSize == 4 && kind == protowire.Fixed32Type || f.floatSize == 8 && kind == protowire.Fixed64Type ||
		f.floatSize > 0 && f.isList && kind == protowire.BytesType {
		unifyNaNs(dst[start:], f.floatSize)
	}
	return dst
}

// unifyNaNs replaces every NaN with the same bits. It leaves -0 different from 0, since a handler can tell those apart.
func unifyNaNs(floats []byte, size uint8) {
	for order := binary.LittleEndian; len(floats) >= int(size); floats = floats[size:] {
		if size == 4 && math.IsNaN(float64(math.Float32frombits(order.Uint32(floats)))) {
			order.PutUint32(floats, 0x7FC00000)
		} else if size == 8 && math.IsNaN(math.Float64frombits(order.Uint64(floats))) {
			order.PutUint64(floats, 0x7FF8000000000000)
		}
	}
}

// repack returns an encoded Any with its content in canonical form, or as it is if that cannot be read.
func (s *Summer) repack(src []byte, depth int) []byte {
	var packed anypb.Any
	if depth <= 0 || decoding.Unmarshal(src, &packed) != nil {
		return src
	}
	contentType, err := protoregistry.GlobalTypes.FindMessageByURL(packed.GetTypeUrl())
	if err != nil {
		return src
	}
	// The content is decoded and encoded again, because its sender may have written repeated fields or needless zeros.
	content := contentType.New().Interface()
	if decoding.Unmarshal(packed.GetValue(), content) != nil {
		return src
	}
	encoded, err := encoding.Marshal(content)
	if err != nil {
		return src
	}
	packed.Value = s.appendMessage(nil, encoded, shapeOf(contentType.Descriptor()), depth)
	encoded, err = encoding.Marshal(&packed)
	if err != nil {
		return src
	}
	return encoded
}
