package idemgrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/idem/idem"
	"github.com/idem/idem/keysyntax"
)

// UnaryServerInterceptor runs each call that has a key at most once, and gives every repeat the first
// answer: the response or the status, with the handler's header and trailer. Put it behind the authentication.
//
// The handler's context is not cancelled with the caller's; see [idem.Run.Context]. A handler that has done
// nothing can say so with [idem.MarkRetryable]. A panic is logged, and leaves the record unknown.
func UnaryServerInterceptor(engine *idem.Engine, options Options) (grpc.UnaryServerInterceptor, error) {
	if engine == nil {
		return nil, errors.New("idemgrpc: the engine is nil: make one with idem.New")
	}
	places, err := newKeyPlaces(options.KeyMetadata, options.KeyField)
	err = cmp.Or(err, options.validate())
	if err != nil {
		return nil, fmt.Errorf("idemgrpc: %w", err)
	}
	options.MaxResponseBytes = cmp.Or(options.MaxResponseBytes, 4<<20)
	g := &guard{engine: engine, options: options, places: places, binding: newBinding(&options), methods: methods{skip: options.Skip}}
	if options.Recover != nil {
		g.recover = g.askHook
	}
	return g.intercept, nil
}

type guard struct {
	engine  *idem.Engine
	options Options
	places  keyPlaces
	binding binding
	methods methods
	recover idem.RecoverFunc[[]byte]
}

func (g *guard) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	m := g.methods.find(info.FullMethod)
	if m.passes {
		return handler(ctx, request)
	}
	incoming, _ := metadata.FromIncomingContext(ctx) // none is the same as empty
	message := asMessage(request)
	key, err := g.places.read(incoming[g.places.metadata], message)
	if err == nil && key == "" {
		if !g.options.Required || m.idempotent {
			ctx, end := g.engine.WithoutRecord(ctx)
			if end != nil {
				defer end()
			}
			return handler(ctx, request)
		}
		err = keysyntax.Missing(g.places.metadata + " metadata")
	}
	c := newCall(g, m, message)
	ctx = g.engine.Arrive(ctx, &c.request, m.name)
	defer c.close()
	if err == nil {
		err = c.describe(ctx, key, incoming)
	}
	if err != nil {
		return nil, c.refuse(ctx, err)
	}
	return c.serve(ctx, request, handler)
}

func (g *guard) askHook(ctx context.Context, info idem.Info) ([]byte, idem.Verdict, error) {
	response, verdict, err := g.options.Recover(ctx, info)
	if err != nil || verdict != idem.Happened {
		return nil, verdict, err
	}
	if response.Err == nil {
		// A stored result never changes, so the hook's message is checked before it is stored.
		if response.Message == nil || !response.Message.ProtoReflect().IsValid() {
			return nil, idem.StillUnknown, errors.New("the recovered response has neither a message nor an error")
		}
		if got, want := proto.MessageName(response.Message), g.methods.find(info.Path).output; want != "" && got != want {
			return nil, idem.StillUnknown, fmt.Errorf("the recovered message is a %s, and %s returns a %s", got, info.Path, want)
		}
	}
	result, _ := appendResult(nil, &response, statusOf(response.Err), g.options.MaxResponseBytes) // what cannot be stored is recorded as such
	return result, verdict, nil
}
