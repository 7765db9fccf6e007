package idemgrpc

import (
	"context"

	"google.golang.org/grpc/metadata"
)

// incomingKey is gRPC's own context key for the incoming metadata. Its accessors copy
// all of that, or search all of it for each absent name, which would be much of a call's overhead.
var incomingKey = func() any {
	spy := &keySpy{Context: context.Background()}
	metadata.ValueFromIncomingContext(spy, DefaultKeyMetadata)
	return spy.key
}()

type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return nil
}

// incomingMetadata has its names in lower case, and must not be changed.
func incomingMetadata(ctx context.Context) metadata.MD {
	if incoming, ok := ctx.Value(incomingKey).(metadata.MD); ok && isLowerCase(incoming) {
		return incoming
	}
	incoming, _ := metadata.FromIncomingContext(ctx)
	return incoming
}

// isLowerCase is false only for metadata that an interceptor has made by hand.
func isLowerCase(md metadata.MD) bool {
	for name := range md {
		for i := range len(name) {
			if name[i]-'A' <= 'Z'-'A' {
				return false
			}
		}
	}
	return true
}
