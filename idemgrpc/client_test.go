package idemgrpc_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc"
	"github.com/idem/idem/internal/testkit"
)

func TestGRPCsOwnRetriesKeepTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts atomic.Int32
		loseFirstReply := grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			if reply, err := next(ctx, request); attempts.Add(1) > 1 {
				return reply, err
			}
			return nil, status.Error(codes.Unavailable, "the reply was lost")
		})
		s := newShop(t, idemgrpc.Options{Required: true}, nil, loseFirstReply)
		s.dial(grpc.WithUnaryInterceptor(testkit.Must(idemgrpc.UnaryClientInterceptor(idemgrpc.ClientOptions{}))), grpc.WithDefaultServiceConfig(retryPolicy))
		s.invoke(t.Context(), pay, amount(5)).wantReplay("run 1")
		s.invoke(t.Context(), pay, amount(5)).wantFresh("run 2")

		s.Link.Inject(func(string) testkit.Fault {
			if attempts.Load() == 3 {
				return testkit.Drop
			}
			return testkit.None
		})
		if s.invoke(t.Context(), pay, amount(5)).wantFresh("run 3"); attempts.Load() < 5 {
			t.Errorf("after %d attempts no refusal had been retried", attempts.Load())
		}
	})
}

// sentKey returns the lines of the key that a call would carry.
func sentKey(ctx context.Context, method string, request proto.Message) (key string) {
	intercept := testkit.Must(idemgrpc.UnaryClientInterceptor(idemgrpc.ClientOptions{Skip: func(method string) bool { return method == put }}))
	testkit.Check(intercept(ctx, method, request, nil, nil, func(ctx context.Context, _ string, _, _ any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
		outgoing, _ := metadata.FromOutgoingContext(ctx)
		key = strings.Join(outgoing[keyName], ",")
		return nil
	}))
	return key
}

func TestWhichKeyACallGets(t *testing.T) {
	ctx := metadata.NewOutgoingContext(t.Context(), metadata.Pairs("user", "ann"))
	serving := metadata.NewIncomingContext(ctx, metadata.Pairs(keyName, "incoming"))
	forwarding := metadata.AppendToOutgoingContext(serving, keyName, "incoming")
	for _, c := range []struct{ got, want string }{
		{sentKey(metadata.AppendToOutgoingContext(ctx, keyName, "mine"), pay, amount(1)), "mine"},
		{sentKey(metadata.AppendToOutgoingContext(forwarding, keyName, "mine"), pay, amount(1)), "mine"},
		{sentKey(ctx, order, &errdetails.RequestInfo{RequestId: "r"}), "r"},
		{sentKey(ctx, list, amount(1)), ""},
		{sentKey(forwarding, put, amount(1)), ""},
		{sentKey(forwarding, pay, amount(1)), sentKey(forwarding, pay, amount(1))},
	} {
		if c.got != c.want {
			t.Errorf("the key is %q, want %q", c.got, c.want)
		}
	}
	keys := []string{
		"", "incoming", sentKey(ctx, pay, amount(1)), sentKey(ctx, pay, amount(1)), sentKey(serving, pay, amount(1)), sentKey(serving, pay, amount(1)),
		sentKey(forwarding, pay, amount(1)), sentKey(forwarding, pay, amount(2)), sentKey(forwarding, refund, amount(1)),
	}
	if len(slices.Compact(slices.Sorted(slices.Values(keys)))) != len(keys) {
		t.Errorf("calls share a key: %q", keys)
	}
}

func TestAForwardedKeyKeepsScopesApartAndOutlivesARerun(t *testing.T) {
	keys := make(chan string, 3)
	s := newShop(t, idemgrpc.Options{Scope: user, Policy: idem.Policy{OnFailure: idem.Rerun}}, func(ctx context.Context, request proto.Message) (proto.Message, error) {
		incoming, _ := metadata.FromIncomingContext(ctx)
		keys <- sentKey(metadata.NewOutgoingContext(ctx, incoming), refund, request)
		return nil, status.Error(codes.Internal, "half done")
	})
	for _, name := range []string{"ann", "ann", "bob"} {
		s.pay("k", "user", name)
	}
	if ann, again, bob := <-keys, <-keys, <-keys; ann != again || ann == bob {
		t.Errorf("the keys are %q, %q and %q", ann, again, bob)
	}
}

func TestABlankKeyIsNeverSent(t *testing.T) {
	s := newShop(t, idemgrpc.Options{}, nil)
	s.dial(grpc.WithUnaryInterceptor(testkit.Must(idemgrpc.UnaryClientInterceptor(idemgrpc.ClientOptions{NewKey: func() string { return "" }}))))
	a := s.invoke(t.Context(), pay, amount(5))
	if refusal, ok := idemgrpc.AsRefusal(a.err); !ok || refusal.Code != idem.ErrKeyInvalid || a.trailer != nil {
		t.Errorf("got %v, %v", a.err, a.trailer)
	}
}

func TestAForwardedKeyFieldKeepsScopesApart(t *testing.T) {
	keys := make(chan string, 2)
	s := newShop(t, idemgrpc.Options{Scope: user}, func(ctx context.Context, request proto.Message) (proto.Message, error) {
		before := proto.Clone(request)
		if keys <- sentKey(ctx, order, request); !proto.Equal(before, request) {
			t.Error("the handler's request was changed")
		}
		return nil, status.Error(codes.NotFound, "no such order")
	})
	for _, name := range []string{"ann", "bob"} {
		s.invoke(t.Context(), order, &errdetails.RequestInfo{RequestId: "order-7"}, "user", name)
	}
	if ann, bob := <-keys, <-keys; ann == bob || ann == "order-7" {
		t.Errorf("the keys are %q and %q", ann, bob)
	}
}
