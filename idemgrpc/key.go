package idemgrpc

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idem/idem/keysyntax"
)

// keyPlaces are where a call carries its key.
type keyPlaces struct {
	metadata string
	field    protoreflect.Name // empty for none
}

func newKeyPlaces(metadataName, field string) (keyPlaces, error) {
	places := keyPlaces{strings.ToLower(cmp.Or(metadataName, DefaultKeyMetadata)), protoreflect.Name(cmp.Or(field, "request_id"))}
	switch {
	case !isMetadataName(places.metadata) || strings.HasPrefix(places.metadata, "grpc-"):
		return places, fmt.Errorf(`the key metadata %q cannot be sent: use letters, digits, "-", "_" and ".", and not the prefix "grpc-"`, metadataName)
	case field == NoKeyField:
		places.field = ""
	case !places.field.IsValid():
		return places, fmt.Errorf("the key field %q is not the name of a top-level field, such as request_id", field)
	}
	return places, nil
}

// inField returns the text of the request's key field, if it is set. The request may be nil.
func (p *keyPlaces) inField(request proto.Message) (text string, set bool) {
	if request == nil || p.field == "" {
		return "", false
	}
	message := request.ProtoReflect()
	field := message.Descriptor().Fields().ByName(p.field)
	if field == nil || field.Kind() != protoreflect.StringKind || field.IsList() || !message.Has(field) {
		return "", false
	}
	return message.Get(field).String(), true
}

// read returns the call's key, or "" if it has none. It refuses a call whose metadata and field have different keys:
// if one of them changed with each attempt, choosing that one would run the call again.
func (p *keyPlaces) read(lines []string, request proto.Message) (key string, err error) {
	if len(lines) > 0 {
		key, err = keysyntax.Parse(lines)
		if err != nil {
			return "", keysyntax.Invalid(p.metadata+" metadata", err)
		}
	}
	text, set := p.inField(request)
	if !set {
		return key, nil
	}
	fieldKey, err := keysyntax.Parse([]string{text})
	if err == nil && key != "" && key != fieldKey {
		err = errors.New("differs from the " + p.metadata + " metadata")
	}
	if err != nil {
		return "", keysyntax.Invalid(string(p.field)+" field", err)
	}
	return fieldKey, nil
}
