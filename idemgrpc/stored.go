package idemgrpc

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/idem/idem"
	"github.com/idem/idem/wire"
)

// A stored response is laid out as docs/format.md describes.
const (
	resultMessage   = 32
	resultStatus    = 33
	resultNotStored = 34
)

// appendResult encodes a response for the store. If it fails, it still returns a result to store, which says that the response is missing.
func appendResult(dst []byte, response *Response, failure *status.Status, limit int) (result []byte, err error) {
	result = appendMetadata(appendMetadata(append(dst, resultMessage), response.Header), response.Trailer)
	size := 0
	switch {
	case failure.Code() != codes.OK:
		result[len(dst)], size = resultStatus, -len(result)
		result = appendStatus(result, failure.Proto())
		size += len(result)
	case response.Err != nil || response.Message == nil:
		err = errors.New("it is neither a protobuf message nor a failure")
	default:
		// The size is computed first, so that a message which is too large is never encoded. Marshal then reuses that size.
		options := proto.MarshalOptions{AllowPartial: true}
		size, options.UseCachedSize = options.Size(response.Message), true
		if size <= limit {
			result, err = options.MarshalAppend(wire.Append(result, string(proto.MessageName(response.Message))), response.Message)
		}
	}
	if size > limit {
		err = fmt.Errorf("it has %d bytes, and Options.MaxResponseBytes is %d", size, limit)
	}
	if err != nil {
		return wire.AppendUint(append(dst, resultNotStored), uint64(failure.Code())), err
	}
	return result, nil
}

func appendMetadata(dst []byte, md metadata.MD) []byte {
	if len(md) == 0 {
		return wire.AppendUint(dst, 0)
	}
	// A cookie is a credential, and is for the first caller alone.
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(md)), func(name string) bool {
		return strings.EqualFold(name, "set-cookie") || strings.EqualFold(name, ReplayedMetadata)
	})
	dst = wire.AppendUint(dst, uint64(len(names)))
	for _, name := range names {
		dst = wire.AppendUint(wire.Append(dst, name), uint64(len(md[name])))
		for _, value := range md[name] {
			dst = wire.Append(dst, value)
		}
	}
	return dst
}

// appendStatus encodes a status. It does not use protobuf's encoding, which refuses a message that is not UTF-8.
func appendStatus(dst []byte, s *spb.Status) []byte {
	dst = wire.Append(wire.AppendUint(dst, uint64(uint32(s.GetCode()))), s.GetMessage())
	dst = wire.AppendUint(dst, uint64(len(s.GetDetails())))
	for _, detail := range s.GetDetails() {
		dst = wire.Append(wire.Append(dst, detail.GetTypeUrl()), detail.GetValue())
	}
	return dst
}

// storedResponse is a decoded result. Its byte slices point into the result.
type storedResponse struct {
	header, trailer   metadata.MD
	failure           *status.Status
	typeName, message []byte
}

// decode returns a refusal for a result that cannot be replayed.
func (s *storedResponse) decode(result []byte) error {
	if len(result) == 0 {
		return errUnreadable("it is empty")
	}
	reader := wire.NewReader(result[1:])
	switch result[0] {
	case resultMessage:
		s.header, s.trailer = readMetadata(&reader), readMetadata(&reader)
		s.typeName = reader.Bytes()
		s.message = reader.Rest()
	case resultStatus:
		s.header, s.trailer, s.failure = readMetadata(&reader), readMetadata(&reader), readStatus(&reader)
		if s.failure.Code() == codes.OK {
			return errUnreadable("its status has no code")
		}
	case resultNotStored:
		if code := codes.Code(reader.Uint()); reader.OK() {
			return errNotStored(code, "was too large to keep, or could not be encoded")
		}
	default:
		return errUnreadable(fmt.Sprintf("it has format %d, which this release does not know", result[0]))
	}
	if !reader.OK() {
		return errUnreadable("it is cut short")
	}
	return nil
}

func readMetadata(reader *wire.Reader) (md metadata.MD) {
	for range reader.Count() {
		if md == nil {
			md = metadata.MD{}
		}
		name := reader.Text()
		for range reader.Count() {
			md[name] = append(md[name], reader.Text())
		}
	}
	return md
}

func readStatus(reader *wire.Reader) *status.Status {
	s := &spb.Status{Code: int32(reader.Uint()), Message: reader.Text()}
	for range reader.Count() {
		s.Details = append(s.Details, &anypb.Any{TypeUrl: reader.Text(), Value: reader.Bytes()})
	}
	return status.FromProto(s)
}

// notStored is the cause of a result-not-stored refusal.
type notStored struct{ code codes.Code }

func (n notStored) Error() string { return "the first call ended with " + n.code.String() }

func errNotStored(code codes.Code, why string) *idem.Error {
	return &idem.Error{
		Code: idem.ErrResultNotStored, Err: notStored{code},
		Detail: fmt.Sprintf("The call for this key ended with %v, but its response %s. Do not run it again: look the result up.", code, why),
	}
}

func errUnreadable(why string) *idem.Error {
	return idem.RetryLater(idem.ErrStoreUnavailable, "The result for this key cannot be read: "+why+". Nothing was run. Tell the service's operator.", nil)
}
