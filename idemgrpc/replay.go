package idemgrpc

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/emptypb"
)

// replayMarker is in the header, so that no client's retry policy asks again for a stored error. Streams copy it.
var replayMarker = metadata.Pairs(ReplayedMetadata, "true")

func (c *call) replay(ctx context.Context, result []byte) (reply any, err error) {
	var stored storedResponse
	err = stored.decode(result)
	if err == nil && stored.failure == nil {
		reply, err = decodeReply(ctx, c.method, &stored)
	}
	if err != nil {
		return nil, c.refuse(ctx, err)
	}
	sendMetadata(ctx, replayMarker, nil)
	sendMetadata(ctx, stored.header, stored.trailer)
	return reply, stored.failure.Err()
}

// decodeReply gives outer interceptors the type that the handler returned, where this program has it.
func decodeReply(ctx context.Context, m *method, stored *storedResponse) (protoadapt.MessageV1, error) {
	reply := m.newReply(stored.typeName)
	if reply == nil {
		// Every field is unknown to Empty, and so is sent on as it was stored; but other codecs would drop them.
		for _, contentType := range incomingMetadata(ctx)["content-type"] {
			if contentType != "application/grpc" && contentType != "application/grpc+proto" {
				return nil, errNotStored(codes.OK, "has the type "+string(stored.typeName)+", which this server does not know")
			}
		}
		reply = &emptypb.Empty{}
	}
	if err := (proto.UnmarshalOptions{AllowPartial: true, Merge: true}).Unmarshal(stored.message, reply); err != nil {
		return nil, errNotStored(codes.OK, "no longer fits the type "+string(stored.typeName))
	}
	return protoadapt.MessageV1Of(reply), nil
}
