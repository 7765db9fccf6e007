package idemgrpc_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc"
	"github.com/idem/idem/store/memstore"
)

const retryPolicy = `{"methodConfig": [{"name": [{}], "retryPolicy": {
	"maxAttempts": 5, "initialBackoff": "0.25s", "maxBackoff": "10s", "backoffMultiplier": 2,
	"retryableStatusCodes": ["UNAVAILABLE", "ABORTED"]}}]}`

type payments struct {
	pb.UnimplementedTestServiceServer
}

func (payments) UnaryCall(context.Context, *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	fmt.Println("charged")
	return &pb.SimpleResponse{}, nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx, store := context.Background(), memstore.New(memstore.Options{})
	defer store.Close()
	engine, err := idem.New(store, idem.Options{})
	check(err)
	defer func() { check(engine.Shutdown(ctx)) }()

	guard, err := idemgrpc.UnaryServerInterceptor(engine, idemgrpc.Options{})
	check(err)
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(guard)) // after your authentication

	pb.RegisterTestServiceServer(server, payments{})
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	check(err)
	go func() { check(server.Serve(listener)) }()
	defer server.Stop()
	address, transport := listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())

	addKey, err := idemgrpc.UnaryClientInterceptor(idemgrpc.ClientOptions{})
	check(err)
	conn, err := grpc.NewClient(address, transport, grpc.WithChainUnaryInterceptor(addKey), grpc.WithDefaultServiceConfig(retryPolicy))
	check(err)
	defer conn.Close()

	keyed := metadata.AppendToOutgoingContext(ctx, "idempotency-key", "order-7")
	for _, size := range []int32{5, 5, 6} {
		var header metadata.MD
		_, err := pb.NewTestServiceClient(conn).UnaryCall(keyed, &pb.SimpleRequest{ResponseSize: size}, grpc.Header(&header))
		if refusal, ok := idemgrpc.AsRefusal(err); ok {
			fmt.Println(refusal.Code, refusal.Retry)
		}
		if err == nil {
			fmt.Println("replayed:", header[idemgrpc.ReplayedMetadata])
		}
	}
	// Output:
	// charged
	// replayed: []
	// replayed: [true]
	// key-reused false
}
