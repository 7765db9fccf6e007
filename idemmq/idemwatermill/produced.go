package idemwatermill

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"
)

// encode writes the stored form of a handler's messages, which is empty for none.
// Each number is an unsigned varint, and each text follows its length.
func encode(produced []*message.Message) (stored []byte) {
	for _, msg := range produced {
		stored = appendText(stored, msg.UUID)
		stored = appendText(stored, msg.Payload)
		stored = binary.AppendUvarint(stored, uint64(len(msg.Metadata)))
		for name, value := range msg.Metadata {
			stored = appendText(stored, name)
			stored = appendText(stored, value)
		}
	}
	return stored
}

func appendText[T string | message.Payload](stored []byte, text T) []byte {
	return append(binary.AppendUvarint(stored, uint64(len(text))), text...)
}

func decode(ctx context.Context, stored []byte) (produced []*message.Message, _ error) {
	for r := (reader{rest: stored}); len(r.rest) > 0; {
		id := string(r.text())
		msg := message.NewMessage(id, bytes.Clone(r.text()))
		msg.SetContext(ctx)
		for range r.count() {
			name := string(r.text())
			msg.Metadata.Set(name, string(r.text()))
		}
		if r.cutShort {
			return nil, errors.New("idemwatermill: the stored messages of an earlier delivery are cut short, so they cannot be published: check the store")
		}
		produced = append(produced, msg)
	}
	return produced, nil
}

// reader takes what encode wrote off the front of rest. Once a value is cut short, it returns only empty values.
type reader struct {
	rest     []byte
	cutShort bool
}

// count reads the length of a text or of a list, which cannot be more than the number of bytes that are left.
func (r *reader) count() int {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 || n > uint64(len(r.rest)-size) {
		*r = reader{cutShort: true}
		return 0
	}
	r.rest = r.rest[size:]
	return int(n)
}

func (r *reader) text() []byte {
	n := r.count()
	text := r.rest[:n]
	r.rest = r.rest[n:]
	return text
}
