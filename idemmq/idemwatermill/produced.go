package idemwatermill

import (
	"bytes"
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/idem/idem/internal/wire"
)

// encode writes the stored form of a handler's messages, which is empty for none.
func encode(produced []*message.Message) (stored []byte) {
	for _, msg := range produced {
		stored = wire.Append(wire.Append(stored, msg.UUID), []byte(msg.Payload))
		stored = wire.AppendUint(stored, uint64(len(msg.Metadata)))
		for name, value := range msg.Metadata {
			stored = wire.Append(wire.Append(stored, name), value)
		}
	}
	return stored
}

func decode(ctx context.Context, stored []byte) (produced []*message.Message, _ error) {
	for reader := wire.NewReader(stored); len(reader.Rest()) > 0; {
		msg := message.NewMessageWithContext(ctx, reader.Text(), bytes.Clone(reader.Bytes()))
		for range reader.Count() {
			msg.Metadata.Set(reader.Text(), reader.Text())
		}
		if !reader.OK() {
			return nil, errors.New("idemwatermill: the stored messages of an earlier delivery are cut short, so they cannot be published: check the store")
		}
		produced = append(produced, msg)
	}
	return produced, nil
}
