package idemgrpc

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc/internal/protosum"
	"github.com/idem/idem/keygen"
	"github.com/idem/idem/keysyntax"
)

// ClientOptions configure [UnaryClientInterceptor]. The zero value suits a server on its defaults.
type ClientOptions struct {
	// KeyMetadata and KeyField must be those of the server's [Options].
	KeyMetadata, KeyField string
	// Skip names the methods that get no key, as in [Options].
	Skip func(method string) bool
	// NewKey makes a key. Default: [keygen.UUID].
	NewKey func() string
}

// UnaryClientInterceptor gives each call a key, which gRPC's own retries keep. It does not retry.
// Put it in front of any interceptor that does, or each attempt gets a new key and runs again.
//
// A key that is already in the outgoing metadata or in the key field is kept. The exception is the key of the call being served,
// which comes along when a handler forwards its metadata or its request. That key is replaced by a hash of the key, the method and the request.
func UnaryClientInterceptor(options ClientOptions) (grpc.UnaryClientInterceptor, error) {
	places, err := newKeyPlaces(options.KeyMetadata, options.KeyField)
	if err != nil {
		return nil, fmt.Errorf("idemgrpc: %w", err)
	}
	c := &client{places: places, methods: methods{skip: options.Skip}, newKey: options.NewKey}
	if c.newKey == nil {
		c.newKey = keygen.UUID
	}
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, callOptions ...grpc.CallOption) error {
		own, err := c.withOwnField(ctx, method, asMessage(request))
		if own != nil {
			request = own
		}
		if err == nil {
			ctx, err = c.keyed(ctx, method, asMessage(request))
		}
		if refusal, ok := errors.AsType[*idem.Error](err); ok {
			return refusalStatus(refusal).Err()
		} else if err != nil {
			return err
		}
		return invoke(ctx, method, request, reply, conn, callOptions...)
	}, nil
}

type client struct {
	places  keyPlaces
	methods methods
	newKey  func() string
}

// withOwnField handles a request whose key field holds the key of the protected call being served. It returns a copy with a
// derived key, and nil for any other request. The next service may see all of this service's callers as one, so their keys could collide there.
func (c *client) withOwnField(ctx context.Context, method string, request proto.Message) (proto.Message, error) {
	served, protected := grpc.ServerTransportStreamFromContext(ctx).(*recorder)
	text, inField := c.places.inField(request)
	if key, _ := keysyntax.Parse([]string{text}); !protected || !inField || key != served.key || c.methods.find(method).passes {
		return nil, nil
	}
	key, err := deriveKey(ctx, text, method, request)
	if err != nil {
		return nil, err
	}
	own := proto.Clone(request)
	own.ProtoReflect().Set(own.ProtoReflect().Descriptor().Fields().ByName(c.places.field), protoreflect.ValueOfString(key))
	return own, nil
}

// keyed returns a context whose outgoing metadata has this call's key. The context must not be used for another call.
func (c *client) keyed(ctx context.Context, method string, request proto.Message) (_ context.Context, err error) {
	name := c.places.metadata
	outgoing, _ := metadata.FromOutgoingContext(ctx) // a copy
	incoming, sent := metadata.ValueFromIncomingContext(ctx, name), len(outgoing[name])
	lines := slices.DeleteFunc(outgoing[name], func(line string) bool { return slices.Contains(incoming, line) })
	forwarded := len(lines) < sent

	if len(lines) == 0 && !c.methods.find(method).passes {
		key, inField := c.places.inField(request)
		switch {
		case inField:
		case forwarded:
			key, err = deriveKey(ctx, incoming[0], method, request)
			if err != nil {
				return nil, err
			}
		default:
			key = c.newKey()
		}
		lines = []string{key}
		if _, err := keysyntax.Parse(lines); err != nil {
			return nil, keysyntax.Invalid("key of this call", err)
		}
	}
	if outgoing == nil {
		outgoing = metadata.MD{}
	}
	outgoing[name] = lines
	if len(lines) == 0 {
		delete(outgoing, name)
	}
	return metadata.NewOutgoingContext(ctx, outgoing), nil
}

// deriveKey returns the key for a call that forwards the key of the call being served. It is not random, because a retry of
// the call being served must get the same key, or this call could run again. In protected work it uses the child key, which also keeps scopes apart.
func deriveKey(ctx context.Context, incoming, method string, request proto.Message) (string, error) {
	sum, err := fingerprint(new(protosum.Summer), method, request)
	if err != nil {
		return "", err
	}
	parent, err := keysyntax.Parse([]string{incoming})
	if err != nil {
		return "", keysyntax.Invalid("forwarded key", err)
	}
	if idem.Attempt(ctx) > 0 {
		parent = idem.ChildKey(ctx, strategy)
	}
	return keygen.Hash(parent, hex.EncodeToString(sum[:]))
}
