package idemgrpc

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/emptypb"
)

// replayMarker goes into the header, and not the trailer, so that no client's retry policy retries a stored error. gRPC copies it, so calls can share it.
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

// decodeReply decodes a stored reply. Outer interceptors get the type that the handler returned, if this program knows that type.
func decodeReply(ctx context.Context, m *method, stored *storedResponse) (protoadapt.MessageV1, error) {
	reply := m.newReply(stored.typeName)
	if reply == nil {
		// Empty keeps every field as an unknown one, so the protobuf codec sends it on as it was stored. Other codecs would drop those fields.
		for _, contentType := range metadata.ValueFromIncomingContext(ctx, "content-type") {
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
