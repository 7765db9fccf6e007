package idemgrpc

import (
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// method is what its name and its descriptor say about one method.
type method struct {
	name       string
	passes     bool                  // the method is never protected
	idempotent bool                  // the method is declared idempotent, so it needs no key
	output     protoreflect.FullName // empty if the service is not registered
	// replyType caches the message type of the method's latest replay.
	replyType atomic.Pointer[protoreflect.MessageType]
}

type methods struct {
	skip  func(method string) bool
	known sync.Map // from the full name to *method
}

func (ms *methods) find(name string) *method {
	known, ok := ms.known.Load(name)
	if !ok {
		known, _ = ms.known.LoadOrStore(name, ms.describe(name))
	}
	m, _ := known.(*method)
	return m
}

func (ms *methods) describe(name string) *method {
	m := &method{name: name, passes: strings.HasPrefix(name, "/grpc.health.v1.Health/") || ms.skip != nil && ms.skip(name)}
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(strings.TrimPrefix(name, "/"), "/", ".")))
	if descriptor, ok := found.(protoreflect.MethodDescriptor); ok {
		options, _ := descriptor.Options().(*descriptorpb.MethodOptions)
		m.passes = m.passes || options.GetIdempotencyLevel() == descriptorpb.MethodOptions_NO_SIDE_EFFECTS
		m.idempotent = options.GetIdempotencyLevel() == descriptorpb.MethodOptions_IDEMPOTENT
		m.output = descriptor.Output().FullName()
	}
	return m
}

// newReply returns an empty message of a stored reply's type, or nil if this program does not know that type.
func (m *method) newReply(name []byte) proto.Message {
	if latest := m.replyType.Load(); latest != nil && string((*latest).Descriptor().FullName()) == string(name) {
		return (*latest).New().Interface()
	}
	found, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(name))
	if err != nil {
		return nil
	}
	m.replyType.Store(&found)
	return found.New().Interface()
}

// asMessage returns a value as a protobuf message, as gRPC's own codec does. It returns nil for any other value.
func asMessage(value any) proto.Message {
	switch message := value.(type) {
	case proto.Message:
		return message
	case protoadapt.MessageV1:
		return protoadapt.MessageV2Of(message)
	}
	return nil
}
