package idemwatermill

import (
	"bytes"
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/idem/idem/wire"
)

// encode writes the stored form of a handler's messages, which is empty for none.
// Each number is an unsigned varint, and each text follows its length.
func encode(produced []*message.Message) (stored []byte) {
	for _, msg := range produced {
		stored = wire.Append(stored, msg.UUID)
		stored = wire.Append(stored, []byte(msg.Payload))
		stored = wire.AppendUint(stored, uint64(len(msg.Metadata)))
		for name, value := range msg.Metadata {
			stored = wire.Append(stored, name)
			stored = wire.Append(stored, value)
		}
	}
	return stored
}

func decode(ctx context.Context, stored []byte) (produced []*message.Message, _ error) {
	for r := wire.NewReader(stored); len(r.Rest()) > 0; {
		id := r.Text()
		msg := message.NewMessage(id, bytes.Clone(r.Bytes()))
		msg.SetContext(ctx)
		for range r.Count() {
			name := r.Text()
			msg.Metadata.Set(name, r.Text())
		}
		if !r.OK() {
			return nil, errors.New("idemwatermill: the stored messages of an earlier delivery are cut short, so they cannot be published: check the store")
		}
		produced = append(produced, msg)
	}
	return produced, nil
}
