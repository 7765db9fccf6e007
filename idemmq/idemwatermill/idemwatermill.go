// Package idemwatermill handles each message of a Watermill router once; see [idemmq].
//
// A message's id is its UUID within its topic. The handler's name is part of the identity
// too, so one middleware can serve a whole router, and renaming a handler makes every message new to it.
package idemwatermill

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq"
)

// Options are those of [idemmq].
type Options = idemmq.Options[*message.Message]

// New returns the middleware. Add it before any that turns an error into a success, which would be recorded as one.
//
// The router publishes what a handler returns only after all middleware has ended. So those messages are
// stored, and a duplicate publishes them again under the same UUIDs. In a handler, the message's own Ack
// and Nack send nothing, and Nack counts as an error.
func New(engine *idem.Engine, options Options) (message.HandlerMiddleware, error) {
	consumer, err := idemmq.New(engine, options, describe)
	if err != nil {
		return nil, err
	}
	return func(handler message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) (produced []*message.Message, _ error) {
			outcome := consumer.Hold(msg.Context(), msg, func(ctx context.Context, msg *message.Message) (_ []byte, err error) {
				produced, err = run(ctx, handler, msg)
				if err != nil {
					return nil, err
				}
				return encode(produced), nil
			}, idemmq.BrokerPatience)
			switch {
			case outcome.Action == idemmq.Retry:
				outcome.Wait(msg.Context())
				return nil, outcome.Err
			case outcome.Action == idemmq.Discard:
				return nil, nil
			case outcome.Duplicate:
				return decode(msg.Context(), outcome.Output)
			}
			return produced, nil
		}
	}, nil
}

// run calls the handler with a copy of the message, so that the handler's Ack cannot reach the broker before the commit.
func run(ctx context.Context, handler message.HandlerFunc, msg *message.Message) ([]*message.Message, error) {
	own := &message.Message{UUID: msg.UUID, Metadata: msg.Metadata, Payload: msg.Payload}
	own.SetContext(ctx)
	produced, err := handler(own)
	if err == nil && !own.Ack() {
		return nil, idemmq.ErrNacked
	}
	for _, out := range produced {
		out.SetContext(context.WithoutCancel(out.Context())) // ctx ends before they are published
	}
	return produced, err
}

func describe(msg *message.Message) idemmq.Message {
	ctx := msg.Context()
	return idemmq.Message{Source: message.SubscribeTopicFromCtx(ctx), Handler: message.HandlerNameFromCtx(ctx), ID: msg.UUID, Payload: msg.Payload}
}
