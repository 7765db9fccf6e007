package protosum

import (
	"bytes"
	"cmp"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

type sorter struct {
	copied []byte
	spans  []span
}

// span is one field of an encoded message.
type span struct {
	number     protowire.Number
	isMapEntry bool
	start, end int
}

// sort puts the fields of a well-formed message in order, in place. The items of a list keep their order.
func (s *sorter) sort(message []byte, of *shape) {
	s.copied, s.spans = append(s.copied[:0], message...), s.spans[:0]
	for at := 0; at < len(message); {
		number, _, _, end := nextField(message, at)
		if end < 0 {
			return
		}
		s.spans = append(s.spans, span{number, of.field(number).isMap, at, end})
		at = end
	}
	slices.SortFunc(s.spans, func(a, b span) int {
		if a.number == b.number && a.isMapEntry {
			return bytes.Compare(s.copied[a.start:a.end], s.copied[b.start:b.end])
		}
		return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.start, b.start))
	})
	for _, field := range s.spans {
		message = message[copy(message, s.copied[field.start:field.end]):]
	}
}
