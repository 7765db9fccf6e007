package protosum

import (
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// shape is what the walk needs to know of a message type.
type shape struct {
	descriptor protoreflect.MessageDescriptor
	low        [32]field // by number
	high       map[protowire.Number]field
	isAny      bool
	extendable bool
}

// field is what the walk needs to know of a field. It is zero for a field whose encoding is canonical already.
type field struct {
	message   *shape
	isMap     bool
	isGroup   bool
	isList    bool
	floatSize uint8
}

var shapes sync.Map // from protoreflect.MessageDescriptor to *shape

func shapeOf(descriptor protoreflect.MessageDescriptor) *shape {
	known, ok := shapes.Load(descriptor)
	if !ok {
		known, _ = shapes.LoadOrStore(descriptor, shapeSet{}.of(descriptor))
	}
	s, _ := known.(*shape)
	return s
}

// shapeSet holds the shapes that are being made, since a type can contain itself.
type shapeSet map[protoreflect.MessageDescriptor]*shape

func (set shapeSet) of(descriptor protoreflect.MessageDescriptor) *shape {
	if s := set[descriptor]; s != nil {
		return s
	}
	s := &shape{
		descriptor: descriptor, high: map[protowire.Number]field{},
		isAny: descriptor.FullName() == "google.protobuf.Any", extendable: descriptor.ExtensionRanges().Len() > 0,
	}
	set[descriptor] = s
	for i := range descriptor.Fields().Len() {
		described := descriptor.Fields().Get(i)
		if f, number := fieldOf(described, set.of), described.Number(); int(number) < len(s.low) {
			s.low[number] = f
		} else {
			s.high[number] = f
		}
	}
	return s
}

func fieldOf(descriptor protoreflect.FieldDescriptor, shapeOf func(protoreflect.MessageDescriptor) *shape) field {
	switch kind := descriptor.Kind(); kind {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return field{message: shapeOf(descriptor.Message()), isMap: descriptor.IsMap(), isGroup: kind == protoreflect.GroupKind}
	case protoreflect.FloatKind:
		return field{floatSize: 4, isList: descriptor.IsList()}
	case protoreflect.DoubleKind:
		return field{floatSize: 8, isList: descriptor.IsList()}
	default:
		return field{}
	}
}

func (s *shape) field(number protowire.Number) field {
	if int(number) < len(s.low) && !s.extendable {
		return s.low[number]
	}
	return s.rareField(number)
}

func (s *shape) rareField(number protowire.Number) field {
	if s.extendable && s.descriptor.ExtensionRanges().Has(number) {
		extension, err := protoregistry.GlobalTypes.FindExtensionByNumber(s.descriptor.FullName(), number)
		if err != nil {
			return field{}
		}
		return fieldOf(extension.TypeDescriptor(), shapeOf)
	}
	if int(number) < len(s.low) {
		return s.low[number]
	}
	return s.high[number]
}
