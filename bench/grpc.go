//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/sourcecontextpb"
	"google.golang.org/protobuf/types/known/typepb"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc"
)

// grpcRows compare what the interceptor adds to a bare handler with 1.3 times what idemhttp adds
// for the same message as JSON. The sizes are those of the message, and its JSON is larger.
func grpcRows() (rows []row) {
	for _, r := range []struct {
		name string
		size int
		load load
	}{
		{"grpc/first/300B", 300, load{callers: standardCallers, count: 512_000}},
		{"grpc/replay/300B", 300, load{callers: standardCallers, count: 1_024_000, keys: 6_400}},
		{"grpc/first/1MiB", 1 << 20, load{callers: 8, count: 160}},
		{"grpc/replay/1MiB", 1 << 20, load{callers: 8, count: 320, keys: 16}},
	} {
		overhead := func(l load, bare, guarded side) float64 {
			bareTime := 1e9 / l.rate(bare)
			return 1e9/l.rate(guarded) - bareTime
		}
		rows = append(rows, row{
			name: r.name, unit: "ns/op", lowerWins: true, target: 1,
			idem: isolated(r.name+" idem", func() float64 {
				l, order := r.load, grpcOrder(r.size)
				l.body = standardRequest // it only carries the key to the sender
				return overhead(l, bareGRPC(order), guardedGRPC(order))
			}),
			peer: isolated(r.name+" peer", func() float64 {
				l := r.load
				l.body = orderAsJSON(grpcOrder(r.size))
				return 1.3 * overhead(l, bareHTTP(), guardedHTTP(openStore("memory:")))
			}),
		})
	}
	return rows
}

// grpcOrder has the shape of an order with lines, in a generated type that needs no protoc.
func grpcOrder(size int) *typepb.Type {
	random := rand.New(rand.NewPCG(1, 2))
	order := &typepb.Type{
		Name: placeholder, Oneofs: []string{"cus_NffrFeUfNV2Hib", "usd"}, Syntax: typepb.Syntax_SYNTAX_PROTO3,
		SourceContext: &sourcecontextpb.SourceContext{FileName: "94107 San Francisco, US"},
	}
	for size -= proto.Size(order); size > 130; {
		line := &typepb.Field{
			Name: fmt.Sprintf("sku-%08x", random.Uint32()), Number: 1 + random.Int32N(9), OneofIndex: random.Int32N(50_000),
			Packed: true, JsonName: "green tea, 250 g", DefaultValue: "new",
		}
		order.Fields, size = append(order.Fields, line), size-2-proto.Size(line)
	}
	order.Edition = strings.Repeat("x", size-2)
	return order
}

// orderAsJSON has the name first, as the id that callers fill in.
func orderAsJSON(order *typepb.Type) []byte {
	var text bytes.Buffer
	check(json.Compact(&text, must(protojson.Marshal(order))))
	return bytes.Replace(text.Bytes(), []byte(`{"name":`), []byte(`{"id":`), 1)
}

// directStream is a transport stream with no connection behind it.
type directStream struct{}

func (directStream) Method() string               { return "/bench.Payments/Pay" }
func (directStream) SetHeader(metadata.MD) error  { return nil }
func (directStream) SendHeader(metadata.MD) error { return nil }
func (directStream) SetTrailer(metadata.MD) error { return nil }

var grpcReceipt = string(standardResponse[bytes.IndexByte(standardResponse, 'x') : len(standardResponse)-2])

// payOverGRPC answers with the fields of the standard response.
func (s *service) payOverGRPC(_ context.Context, request any) (any, error) {
	order, _ := request.(*typepb.Type)
	s.runs[order.Name[0]^order.Name[1]<<4].Add(1)
	return &typepb.Field{Name: order.Name, Kind: typepb.Field_TYPE_MESSAGE, JsonName: "succeeded", Number: 2599, TypeUrl: "usd", DefaultValue: grpcReceipt}, nil
}

// grpcSenders call an interceptor directly, with the metadata that a grpc-go client sends.
func grpcSenders(s *service, template *typepb.Type, intercept grpc.UnaryServerInterceptor) func() sender {
	return func() sender {
		order, keys, response := proto.CloneOf(template), make([]string, 1), bytes.Clone(standardResponse)
		ctx := metadata.NewIncomingContext(grpc.NewContextWithServerTransportStream(context.Background(), directStream{}), metadata.MD{
			":authority": {"example.com"}, "content-type": {"application/grpc"}, "user-agent": {"grpc-go"}, idemgrpc.DefaultKeyMetadata: keys,
		})
		info, handler := &grpc.UnaryServerInfo{FullMethod: directStream{}.Method()}, s.payOverGRPC
		return func(key string, _ []byte) (int, []byte) {
			order.Name, keys[0] = key, key
			payment, _ := must(intercept(ctx, order, info, handler)).(*typepb.Field)
			copy(response[keyAt:], payment.Name)
			return http.StatusCreated, response
		}
	}
}

func bareGRPC(order *typepb.Type) side {
	s := &service{}
	pass := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return handler(ctx, request)
	}
	return side{service: s, newSender: grpcSenders(s, order, pass), unguarded: true, close: func() {}}
}

func guardedGRPC(order *typepb.Type) side {
	s, store := &service{}, openStore("memory:")
	engine := must(idem.New(store, idem.Options{}))
	return side{service: s, newSender: grpcSenders(s, order, must(idemgrpc.UnaryServerInterceptor(engine, idemgrpc.Options{}))), close: func() {
		check(engine.Shutdown(context.Background()))
		check(store.Close())
	}}
}
