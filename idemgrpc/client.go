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
// A key in the outgoing metadata or in the key field stays. The exception is the key of the call being served,
// which comes along when a handler forwards its metadata or its request: that is replaced by a hash of it, the method and the request.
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

// withOwnField returns a copy of a request whose key field is that of the protected call being served, with a key derived
// from that. The next service may see one caller where this one has many, whose keys would meet there.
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

// keyed returns a context for this call alone.
func (c *client) keyed(ctx context.Context, method string, request proto.Message) (_ context.Context, err error) {
	name := c.places.metadata
	outgoing, _ := metadata.FromOutgoingContext(ctx) // a copy
	incoming, sent := incomingMetadata(ctx)[name], len(outgoing[name])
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

// deriveKey is not random, since the forwarded key may be all that stops a retry of the call being served
// from running this one again. In guarded work the child key also keeps scopes apart.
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
