package idemgrpc

import (
	"errors"
	"reflect"
	"testing"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

func FuzzStoredResultRoundTrip(f *testing.F) {
	f.Add(int32(0), "名", []byte("content"), uint(0))
	f.Add(int32(9), "\xff", []byte{}, uint(20))
	f.Fuzz(func(t *testing.T, code int32, text string, content []byte, cut uint) {
		response := &Response{
			Message: wrapperspb.Bytes(content), Header: metadata.MD{"x-" + text: {text, ""}, "y": {"1"}}, Trailer: metadata.MD{"sum-bin": {string(content)}},
		}
		failure := status.FromProto(&spb.Status{Code: code, Message: text, Details: []*anypb.Any{{TypeUrl: text, Value: content}}})
		result := testkit.Must(appendResult(nil, response, failure, maxResponseLimit))
		var stored storedResponse
		if err := stored.decode(result); err != nil || !reflect.DeepEqual(stored.header, response.Header) || !reflect.DeepEqual(stored.trailer, response.Trailer) {
			t.Fatalf("got %+v and %v", stored, err)
		}
		if code == 0 {
			var message wrapperspb.BytesValue
			if err := proto.Unmarshal(stored.message, &message); err != nil || !proto.Equal(&message, response.Message) || string(stored.typeName) != "google.protobuf.BytesValue" {
				t.Fatalf("got %+v and %v", stored, err)
			}
		} else if !proto.Equal(stored.failure.Proto(), failure.Proto()) {
			t.Fatalf("got %v", stored.failure)
		} else if err := new(storedResponse).decode(result[:cut%uint(len(result))]); !errors.Is(err, idem.ErrStoreUnavailable) {
			t.Fatalf("a part of it gives %v", err)
		}
	})
}

func FuzzDamagedResult(f *testing.F) {
	for _, failure := range []*status.Status{nil, status.New(codes.Aborted, "no")} {
		f.Add(testkit.Must(appendResult(nil, &Response{Message: wrapperspb.Bool(true), Header: metadata.Pairs("a", "b")}, failure, maxResponseLimit)))
	}
	f.Add([]byte{resultNotStored, 0})
	f.Fuzz(func(t *testing.T, result []byte) {
		var stored storedResponse
		err := stored.decode(result)
		if err != nil && !errors.Is(err, idem.ErrStoreUnavailable) && !errors.Is(err, idem.ErrResultNotStored) {
			t.Fatalf("%v is no refusal", err)
		}
		if err == nil && (stored.failure.Code() == codes.OK) != (result[0] == resultMessage) {
			t.Fatalf("a result of kind %d is replayed as %v", result[0], stored.failure.Code())
		}
	})
}
