package idemgrpc_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc"
	"github.com/idem/idem/internal/testkit"
)

func TestARequestWithAMapIsOneRequestInAnyOrder(t *testing.T) {
	s, request := newShop(t, idemgrpc.Options{}, nil), &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for n := range 20 {
		request.Fields["sku-"+strconv.Itoa(n)] = structpb.NewNumberValue(float64(n))
	}
	s.invoke(t.Context(), pay, request, keyName, "k").wantFresh("run 1")
	for range 50 {
		s.invoke(t.Context(), pay, request, keyName, "k").wantReplay("run 1")
	}
	s.invoke(t.Context(), refund, request, keyName, "k").wantRefusal(codes.InvalidArgument, idem.ErrKeyReused)
	request.Fields["sku-7"] = structpb.NewNumberValue(8)
	refused := s.invoke(t.Context(), pay, request, keyName, "k")
	refused.wantRefusal(codes.InvalidArgument, idem.ErrKeyReused)
	want := &errdetails.ErrorInfo{Domain: "idem", Reason: "KEY_REUSED", Metadata: map[string]string{"code": "key-reused"}}
	if info, _ := status.Convert(refused.err).Details()[0].(*errdetails.ErrorInfo); !proto.Equal(info, want) {
		t.Errorf("the detail is %v", info)
	}
	s.wantRuns(1)
}

func TestKeysAreSpelledAsOverHTTP(t *testing.T) {
	s := newShop(t, idemgrpc.Options{}, nil)
	s.pay("k").wantFresh("run 1")
	s.pay(`"k"`, keyName, "k").wantReplay("run 1")
	for _, key := range []string{"", `" "`, `"open`, strings.Repeat("k", 256)} {
		s.pay(key).wantRefusal(codes.InvalidArgument, idem.ErrKeyInvalid)
	}
	s.pay("a", keyName, "b").wantRefusal(codes.InvalidArgument, idem.ErrKeyInvalid)
	s.wantRuns(1)
}

func TestTheKeyFieldIsAKey(t *testing.T) {
	s, ctx, request := newShop(t, idemgrpc.Options{}, nil), t.Context(), &errdetails.RequestInfo{RequestId: "r", ServingData: "d"}
	s.invoke(ctx, order, request).wantFresh("run 1")
	s.invoke(ctx, order, request).wantReplay("run 1")
	s.invoke(ctx, order, request, keyName, "r").wantReplay("run 1")
	s.invoke(ctx, order, request, keyName, "other").wantRefusal(codes.InvalidArgument, idem.ErrKeyInvalid)
	s.invoke(ctx, order, &errdetails.RequestInfo{RequestId: " "}).wantRefusal(codes.InvalidArgument, idem.ErrKeyInvalid)
	s.invoke(ctx, order, &errdetails.RequestInfo{}).wantFresh("run 2")
	s.invoke(ctx, order, &errdetails.RequestInfo{}).wantFresh("run 3")

	s = newShop(t, idemgrpc.Options{KeyField: idemgrpc.NoKeyField}, nil)
	s.invoke(ctx, order, request).wantFresh("run 1")
	s.invoke(ctx, order, request).wantFresh("run 2")

	s = newShop(t, idemgrpc.Options{KeyField: "serving_data", KeyMetadata: "X-Key"}, nil)
	s.invoke(ctx, order, request).wantFresh("run 1")
	s.invoke(ctx, order, request, "x-key", "d").wantReplay("run 1")
	s.invoke(ctx, order, request, "x-key", "e").wantRefusal(codes.InvalidArgument, idem.ErrKeyInvalid)
}

func TestWhatPassesThrough(t *testing.T) {
	options := idemgrpc.Options{Required: true, Skip: func(method string) bool { return method == refund }}
	s, ctx := newShop(t, options, nil), metadata.AppendToOutgoingContext(t.Context(), keyName, "k")
	s.invoke(t.Context(), pay, amount(1)).wantRefusal(codes.InvalidArgument, idem.ErrKeyMissing)
	for range 2 {
		s.invoke(ctx, list, amount(1))
		s.invoke(ctx, refund, amount(1))
		s.invoke(t.Context(), put, amount(1))
		stream := testkit.Must(s.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/shop.Shop/Watch"))
		testkit.Check(stream.RecvMsg(&wrapperspb.StringValue{}))
	}
	s.invoke(ctx, put, amount(1)).wantFresh("run 9")
	s.invoke(ctx, put, amount(1)).wantReplay("run 9")

	intercept := testkit.Must(idemgrpc.UnaryServerInterceptor(s.Engine, options))
	info := &grpc.UnaryServerInfo{FullMethod: "/grpc.health.v1.Health/Check"}
	if reply, err := intercept(t.Context(), amount(1), info, func(context.Context, any) (any, error) { return "serving", nil }); reply != "serving" {
		t.Errorf("a health check got %v", err)
	}
}

func TestAKeyedRequestThatCannotBeComparedIsNotRun(t *testing.T) {
	intercept := testkit.Must(idemgrpc.UnaryServerInterceptor(newShop(t, idemgrpc.Options{}, nil).Engine, idemgrpc.Options{}))
	ctx := metadata.NewIncomingContext(t.Context(), metadata.MD{"Idempotency-Key": {"k"}})
	for _, request := range []any{"no message", wrapperspb.String("\xff")} {
		_, err := intercept(ctx, request, &grpc.UnaryServerInfo{FullMethod: pay}, func(context.Context, any) (any, error) { return amount(1), nil })
		if status.Code(err) != codes.Internal {
			t.Errorf("%v got %v", request, err)
		}
	}
}

func TestOtherCredentialsGetNothing(t *testing.T) {
	s := newShop(t, idemgrpc.Options{}, nil)
	for n, name := range []string{"authorization", "cookie", "x-api-key", "api-key", "x-auth-token", "x-tenant-id", "stripe-account", "x-shopify-access-token"} {
		text := "run " + strconv.Itoa(n+1)
		s.pay(name, name, "secret").wantFresh(text)
		s.pay(name, name, "secret", "x-trace", "2", "x-auth-timestamp", "2", "cookie", "_ga=2").wantReplay(text)
		s.pay(name, name, "other").wantRefusal(codes.FailedPrecondition, idem.ErrCallerMismatch)
		s.pay(name).wantRefusal(codes.FailedPrecondition, idem.ErrCallerMismatch)
	}
	if s.Logs.Has("secret") || slices.ContainsFunc(s.records(), func(r idem.Record) bool { return bytes.Contains(r.Meta, []byte("secret")) }) {
		t.Error("a credential was kept")
	}

	s = newShop(t, idemgrpc.Options{Credentials: []string{"metadata:X-Session"}}, nil)
	s.pay("k", "x-session", "a", "authorization", "1").wantFresh("run 1")
	s.pay("k", "x-session", "a", "authorization", "1", "cookie", "seen=2").wantReplay("run 1")
	s.pay("k", "x-session", "a", "authorization", "2").wantRefusal(codes.FailedPrecondition, idem.ErrCallerMismatch)
	s.pay("k", "x-session", "b", "authorization", "1").wantRefusal(codes.FailedPrecondition, idem.ErrCallerMismatch)
}

func TestAnotherClientCertificateGetsNothing(t *testing.T) {
	roots := x509.NewCertPool()
	issue := func() []tls.Certificate {
		public, private, err := ed25519.GenerateKey(rand.Reader)
		testkit.Check(err)
		template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{"shop"}, NotAfter: time.Now().Add(time.Hour)}
		der := testkit.Must(x509.CreateCertificate(rand.Reader, template, template, public, private))
		roots.AddCert(testkit.Must(x509.ParseCertificate(der)))
		return []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}
	}
	server, first, second := issue(), issue(), issue()
	s := newShop(t, idemgrpc.Options{Credentials: []string{"metadata:x-session"}}, nil, grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: server, ClientAuth: tls.RequireAnyClientCert})))
	payAs := func(client []tls.Certificate) answer {
		s.dial(grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{Certificates: client, RootCAs: roots})))
		return s.pay("k")
	}
	payAs(first).wantFresh("run 1")
	payAs(second).wantRefusal(codes.FailedPrecondition, idem.ErrCallerMismatch)
	payAs(first).wantReplay("run 1")
}

func user(ctx context.Context) string {
	return strings.Join(metadata.ValueFromIncomingContext(ctx, "user"), "")
}

func TestAScopeReplacesTheCredentials(t *testing.T) {
	s := newShop(t, idemgrpc.Options{Scope: user}, nil)
	s.pay("k", "user", "ann", "authorization", "old").wantFresh("run 1")
	s.pay("k", "user", "ann", "authorization", "new").wantReplay("run 1")
	s.pay("k", "user", "ann", "x-tenant-id", "south").wantRefusal(codes.InvalidArgument, idem.ErrKeyReused)
	s.pay("k", "user", "bob", "authorization", "old").wantFresh("run 2")
	s.pay("k").wantRefusal(codes.InvalidArgument, idem.ErrScopeMissing)
}

func TestTheRecordNamesTheCall(t *testing.T) {
	labels := []idem.Label{{Name: "order", Value: "7"}}
	s := newShop(t, idemgrpc.Options{Scope: user, Labels: func(context.Context, proto.Message) []idem.Label { return labels }}, nil)
	s.pay("k", "user", "ann")
	info, identity := testkit.Must(s.records()[0].Info()), idem.Identity{Strategy: "grpc", Scope: "ann", Key: "k"}
	if info.ID != identity.ID() || info.Method != "GRPC" || info.Path != pay || !slices.Equal(info.Labels, labels) {
		t.Errorf("the record is %+v", info)
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	engine := newShop(t, idemgrpc.Options{}, nil).Engine
	for want, options := range map[string]idemgrpc.Options{
		`"a b"`: {KeyMetadata: "a b"}, `"grpc-key"`: {KeyMetadata: "grpc-key"}, `"a.b"`: {KeyField: "a.b"}, "size limit": {MaxResponseBytes: -1},
		`"authorization"`: {Credentials: []string{"authorization"}}, "lease": {Policy: idem.Policy{Lease: 1}},
	} {
		if _, err := idemgrpc.UnaryServerInterceptor(engine, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if _, err := idemgrpc.UnaryServerInterceptor(nil, idemgrpc.Options{}); err == nil {
		t.Error("a nil engine was taken")
	}
	if _, err := idemgrpc.UnaryClientInterceptor(idemgrpc.ClientOptions{KeyField: "a.b"}); err == nil {
		t.Error("the client took a bad field")
	}
}
