package idemgrpc_test

import (
	"context"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc"
	"github.com/idem/idem/internal/testkit"
)

// Order takes a message with a request_id, and the other methods a Struct.
const (
	pay    = "/shop.Shop/Pay"
	refund = "/shop.Shop/Refund"
	order  = "/shop.Shop/Order"
	list   = "/shop.Shop/List"
	put    = "/shop.Shop/Put"
)

func init() {
	const types = `input_type: ".google.protobuf.Struct" output_type: ".google.protobuf.StringValue"`
	var file descriptorpb.FileDescriptorProto
	testkit.Check(prototext.Unmarshal([]byte(`name: "shop.proto" package: "shop" dependency: ["google/protobuf/struct.proto", "google/protobuf/wrappers.proto"]
		service {name: "Shop" method {name: "Pay" `+types+`}
			method {name: "List" `+types+` options {idempotency_level: NO_SIDE_EFFECTS}}
			method {name: "Put" `+types+` options {idempotency_level: IDEMPOTENT}}}`), &file))
	testkit.Check(protoregistry.GlobalFiles.RegisterFile(testkit.Must(protodesc.NewFile(&file, protoregistry.GlobalFiles))))
}

type handler func(ctx context.Context, request proto.Message) (proto.Message, error)

// shop is a real server and a client of it.
type shop struct {
	*testing.T
	testkit.Instance
	listener *bufconn.Listener
	conn     *grpc.ClientConn
	runs     atomic.Int32
}

// newShop answers with the number of the run, unless handle gives a message or an error.
func newShop(t *testing.T, options idemgrpc.Options, handle handler, extra ...grpc.ServerOption) *shop {
	t.Helper()
	return shopOn(t, testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{}), options, handle, extra...)
}

func shopOn(t *testing.T, instance testkit.Instance, options idemgrpc.Options, handle handler, extra ...grpc.ServerOption) *shop {
	t.Helper()
	s := &shop{T: t, Instance: instance, listener: bufconn.Listen(1 << 20)}
	work := func(ctx context.Context, request any) (any, error) {
		run := s.runs.Add(1)
		if message, _ := request.(proto.Message); handle != nil {
			if reply, err := handle(ctx, message); reply != nil || err != nil {
				return reply, err
			}
		}
		return wrapperspb.String("run " + strconv.Itoa(int(run))), nil
	}
	service := grpc.ServiceDesc{ServiceName: "shop.Shop", Streams: []grpc.StreamDesc{{
		StreamName: "Watch", ServerStreams: true,
		Handler: func(_ any, stream grpc.ServerStream) error {
			return stream.SendMsg(testkit.Must(work(stream.Context(), nil)))
		},
	}}}
	for _, name := range []string{"Pay", "Refund", "Order", "List", "Put"} {
		service.Methods = append(service.Methods, grpc.MethodDesc{
			MethodName: name,
			Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
				var request proto.Message = &structpb.Struct{}
				if name == "Order" {
					request = &errdetails.RequestInfo{}
				}
				if err := decode(request); err != nil {
					return nil, err
				}
				return intercept(ctx, request, &grpc.UnaryServerInfo{FullMethod: "/shop.Shop/" + name}, work)
			},
		})
	}
	server := grpc.NewServer(append(extra, grpc.ChainUnaryInterceptor(testkit.Must(idemgrpc.UnaryServerInterceptor(s.Engine, options))))...)
	server.RegisterService(&service, nil)
	go func() { _ = server.Serve(s.listener) }() // it ends with Stop
	t.Cleanup(server.Stop)
	s.dial()
	return s
}

// dial replaces the client.
func (s *shop) dial(options ...grpc.DialOption) {
	conn := testkit.Must(grpc.NewClient("passthrough:///shop", append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return s.listener.DialContext(ctx) }),
	}, options...)...))
	s.Cleanup(func() { testkit.Check(conn.Close()) })
	s.conn = conn
}

type answer struct {
	t               *testing.T
	text            string
	err             error
	header, trailer metadata.MD
}

func (s *shop) invoke(ctx context.Context, method string, request proto.Message, pairs ...string) answer {
	a, reply := answer{t: s.T}, &wrapperspb.StringValue{}
	a.err = s.conn.Invoke(metadata.AppendToOutgoingContext(ctx, pairs...), method, request, reply, grpc.Header(&a.header), grpc.Trailer(&a.trailer))
	a.text = reply.GetValue()
	return a
}

const keyName = "idempotency-key"

func amount(n float64) *structpb.Struct {
	return testkit.Must(structpb.NewStruct(map[string]any{"amount": n}))
}

func (s *shop) pay(key string, pairs ...string) answer {
	return s.invoke(s.Context(), pay, amount(5), append(pairs, keyName, key)...)
}

func (s *shop) wantRuns(want int32) {
	s.Helper()
	if got := s.runs.Load(); got != want {
		s.Errorf("the handler ran %d times, want %d", got, want)
	}
}

func (a answer) replayed() bool { return len(a.header[idemgrpc.ReplayedMetadata]) > 0 }

func (a answer) wantFresh(text string) {
	a.t.Helper()
	if a.err != nil || a.text != text || a.replayed() {
		a.t.Errorf("got %.40q, %v, %v; want a fresh %.40q", a.text, a.err, a.header, text)
	}
}

func (a answer) wantReplay(text string) {
	a.t.Helper()
	if a.err != nil || a.text != text || !a.replayed() {
		a.t.Errorf("got %q, %v, %v; want a replay of %q", a.text, a.err, a.header, text)
	}
}

// wantRefusal also checks that it came as trailers only.
func (a answer) wantRefusal(code codes.Code, reason idem.Code) idem.Error {
	a.t.Helper()
	refusal, ok := idemgrpc.AsRefusal(a.err)
	if !ok || refusal.Code != reason || status.Code(a.err) != code {
		a.t.Fatalf("got %q, %v; want %v %s", a.text, a.err, code, reason)
	}
	pushback := "-1"
	if refusal.Retry {
		pushback = strconv.FormatInt(refusal.RetryAfter.Milliseconds(), 10)
	}
	if len(a.header) > 0 || !slices.Equal(a.trailer[idemgrpc.ErrorMetadata], []string{string(reason)}) || !slices.Equal(a.trailer["grpc-retry-pushback-ms"], []string{pushback}) {
		a.t.Errorf("the refusal has the header %v and the trailer %v", a.header, a.trailer)
	}
	return *refusal
}

func (s *shop) records() []idem.Record {
	return testkit.Must(s.Link.List(s.Context(), idem.Query{Limit: 100})).Records
}
