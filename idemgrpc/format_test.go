package idemgrpc_test

import (
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc"
	"github.com/idem/idem/internal/testkit"
)

// storedCall is what format 2 asks of the engine for sendStoredCall.
func storedCall() *idem.Request {
	return &idem.Request{
		Strategy: "grpc", Key: "k", Fingerprint: sha256.Sum256([]byte("\x0e" + pay)), Credentials: []byte("\x0dauthorization\x01a\x08cookie:c\x00"),
	}
}

func (s *shop) sendStoredCall() answer {
	return s.invoke(s.Context(), pay, &structpb.Struct{}, keyName, "k", "cookie", "c", "authorization", "a")
}

func replayOf(t *testing.T, result string) answer {
	t.Helper()
	s := newShop(t, idemgrpc.Options{}, nil)
	run, _, err := s.Begin(t.Context(), storedCall())
	testkit.Check(err)
	testkit.Check(run.Complete([]byte(result)))
	defer s.wantRuns(0)
	return s.sendStoredCall()
}

func TestTheStoredFormatIsPinned(t *testing.T) {
	const storedMetadata = "\x02\x01a\x01\x011\x01h\x02\x011\x012" + "\x01\x01t\x01\x013"
	declined := testkit.Must(status.New(codes.NotFound, "no").WithDetails(&errdetails.ErrorInfo{Reason: "R"})).Err()
	for result, response := range map[string]idemgrpc.Response{
		"\x20" + storedMetadata + "\x1bgoogle.protobuf.StringValue\x0a\x02ok":                               {Message: wrapperspb.String("ok")},
		"\x21" + storedMetadata + "\x05\x02no\x01\x28type.googleapis.com/google.rpc.ErrorInfo\x03\x0a\x01R": {Err: declined},
		"\x22\x05": {Err: status.Error(codes.NotFound, strings.Repeat("x", 101))},
	} {
		s := newShop(t, idemgrpc.Options{MaxResponseBytes: 100}, func(ctx context.Context, _ proto.Message) (proto.Message, error) {
			testkit.Check(grpc.SetHeader(ctx, metadata.Pairs("h", "1", "a", "1", "h", "2")))
			testkit.Check(grpc.SetTrailer(ctx, metadata.Pairs("t", "3")))
			return response.Message, response.Err
		})
		s.sendStoredCall()
		if _, record, err := s.Begin(t.Context(), storedCall()); string(record.Result) != result {
			t.Errorf("stored %q, %v; want %q", record.Result, err, result)
		}
	}
}

func TestAReplyOfAnUnknownTypeIsReplayedAsItWasStored(t *testing.T) {
	replayOf(t, "\x20\x00\x00\x0cshop.Renamed\x0a\x02ok").wantReplay("ok")
}

func TestAnUnreadableResultIsRefused(t *testing.T) {
	for _, result := range []string{"", "\x10", "\x20\x05", "\x20\x00\x00", "\x21\x00\x00\x00\x00\x00", "\x21\x00\x00\x05\x00\x01", "\x22"} {
		replayOf(t, result).wantRefusal(codes.Unavailable, idem.ErrStoreUnavailable)
	}
	replayOf(t, "\x20\x00\x00\x1bgoogle.protobuf.StringValue\x0a").wantRefusal(codes.FailedPrecondition, idem.ErrResultNotStored)
}

// format1Store writes each claim as format 1 had it for sendStoredCall.
type format1Store struct{ idem.Store }

func (s format1Store) Claim(ctx context.Context, claim idem.Claim) (idem.Record, error) {
	const hashAt, descriptionAt = 1 + 32 + 1, 1 + 32 + 1 + 16 + 1
	hash := sha256.Sum256(append(claim.ID[:], "\x0dauthorization\x01a\x06cookie\x01c"...))
	claim.Meta = slices.Concat([]byte{1}, claim.Meta[1:hashAt], hash[:16], claim.Meta[descriptionAt:])
	return s.Store.Claim(ctx, claim)
}

func TestARecordOfFormat1ReplaysToItsCaller(t *testing.T) {
	store := testkit.MemoryStore(t)
	shopOn(t, testkit.NewInstance(t, format1Store{store}, idem.Options{}), idemgrpc.Options{}, nil).sendStoredCall().wantFresh("run 1")
	s := shopOn(t, testkit.NewInstance(t, store, idem.Options{}), idemgrpc.Options{}, nil)
	s.sendStoredCall().wantReplay("run 1")
	s.invoke(s.Context(), pay, &structpb.Struct{}, keyName, "k", "cookie", "other", "authorization", "a").wantRefusal(codes.FailedPrecondition, idem.ErrCallerMismatch)
	s.wantRuns(0)
}
