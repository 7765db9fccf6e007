package idemgrpc_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	_ "github.com/ncruces/go-sqlite3/driver"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
)

func failWith(err error) handler {
	return func(context.Context, proto.Message) (proto.Message, error) { return nil, err }
}

func TestWhatARetryMeetsAfterEachCode(t *testing.T) {
	const replays, runs, unknown = "a replay", "a run", "outcome-unknown"
	type fate struct{ hold, rerun string }
	fates := map[error]fate{
		errors.New("plain"): {replays, runs}, status.Error(99, "odd"): {replays, runs}, context.Canceled: {unknown, unknown},
		fmt.Errorf("bank: %w", context.DeadlineExceeded):                                           {unknown, unknown},
		status.Error(codes.ResourceExhausted, "grpc: received message larger than max (5 vs. 4)"):  {unknown, unknown},
		testkit.Must(status.New(codes.Unavailable, "").WithDetails(&errdetails.RetryInfo{})).Err(): {runs, runs},
	}
	for want, all := range map[fate][]codes.Code{
		{replays, replays}: {codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.FailedPrecondition, codes.Aborted, codes.OutOfRange},
		{replays, runs}:    {codes.Unknown, codes.Internal, codes.DataLoss, codes.Unimplemented},
		{runs, runs}:       {codes.Unauthenticated, codes.PermissionDenied, codes.ResourceExhausted},
		{unknown, unknown}: {codes.Canceled, codes.DeadlineExceeded, codes.Unavailable},
	} {
		for _, code := range all {
			fates[status.Error(code, "no")] = want
		}
	}
	for err, fate := range fates {
		for policy, want := range map[idem.OnFailure]string{idem.Hold: fate.hold, idem.Rerun: fate.rerun} {
			s := newShop(t, idemgrpc.Options{Policy: idem.Policy{OnFailure: policy}}, failWith(err))
			first, second, got := s.pay("k"), s.pay("k"), "something else"
			switch refusal, refused := idemgrpc.AsRefusal(second.err); {
			case s.runs.Load() == 2:
				got = runs
			case refused:
				got = string(refusal.Code)
			case second.replayed() && errors.Is(second.err, first.err):
				got = replays
			}
			if _, refused := idemgrpc.AsRefusal(first.err); refused || got != want {
				t.Errorf("%v under %s: the caller got %v, and the retry met %s, want %s", err, policy, first.err, got, want)
			}
		}
	}
}

func TestAReplayHasTheStatusAndTheHandlersMetadata(t *testing.T) {
	declined := testkit.Must(status.New(codes.FailedPrecondition, "declined").WithDetails(&errdetails.ErrorInfo{Domain: "bank", Reason: "FUNDS"})).Err()
	for _, failure := range []error{nil, declined, fmt.Errorf("wrapped: %w", declined), errors.New("not UTF-8: \xff")} {
		outer := grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			testkit.Check(grpc.SetHeader(ctx, metadata.Pairs("seen", metadata.ValueFromIncomingContext(ctx, "try")[0])))
			reply, err := next(ctx, request)
			if _, typed := reply.(*wrapperspb.StringValue); err == nil && !typed {
				t.Errorf("an outer interceptor got a %T", reply)
			}
			return reply, err
		})
		s := newShop(t, idemgrpc.Options{}, func(ctx context.Context, _ proto.Message) (proto.Message, error) {
			testkit.Check(grpc.SetHeader(ctx, metadata.Pairs("h", "1", "set-cookie", "session")))
			testkit.Check(grpc.SendHeader(ctx, metadata.Pairs("h", "2")))
			testkit.Check(grpc.SetTrailer(ctx, metadata.Pairs("t-bin", "\x00\xff")))
			if method, _ := grpc.Method(ctx); method != pay || grpc.SetHeader(ctx, metadata.Pairs("h", "late")) == nil {
				t.Errorf("the method is %q, or a late header was taken", method)
			}
			return nil, failure
		}, outer)
		first, second := s.pay("k", "try", "1"), s.pay("k", "try", "2")
		for _, a := range []answer{first, second} {
			if !slices.Equal(a.header["h"], []string{"1", "2"}) || !slices.Equal(a.trailer["t-bin"], []string{"\x00\xff"}) {
				t.Errorf("the metadata is %v and %v", a.header, a.trailer)
			}
		}
		if len(first.header["set-cookie"]) != 1 || second.header["set-cookie"] != nil || !slices.Equal(second.header["seen"], []string{"2"}) || !second.replayed() {
			t.Errorf("the headers are %v, and then %v", first.header, second.header)
		}
		if _, refused := idemgrpc.AsRefusal(second.err); refused || second.text != first.text || !errors.Is(second.err, first.err) {
			t.Errorf("%q, %v was replayed as %q, %v", first.text, first.err, second.text, second.err)
		}
		s.wantRuns(1)
	}
}

func TestAHandlerCanSayThatNothingHappened(t *testing.T) {
	for _, say := range []func(context.Context){
		idem.MarkRetryable,
		func(ctx context.Context) {
			testkit.Check(grpc.SetTrailer(ctx, metadata.Pairs("idempotency-release", "true")))
		},
	} {
		s := newShop(t, idemgrpc.Options{}, func(ctx context.Context, _ proto.Message) (proto.Message, error) {
			say(ctx)
			return nil, status.Error(codes.Unavailable, "later")
		})
		s.pay("k")
		if a := s.pay("k"); a.trailer["idempotency-release"] != nil {
			t.Errorf("the caller saw %v", a.trailer)
		}
		s.wantRuns(2)
	}
}

func TestTheOutcomeFunctionDecides(t *testing.T) {
	outcomes := map[string]idemgrpc.Outcome{"run 1": idemgrpc.Release, "run 3": idemgrpc.Unknown}
	s := newShop(t, idemgrpc.Options{Outcome: func(_ string, response idemgrpc.Response) idemgrpc.Outcome {
		text, _ := response.Message.(*wrapperspb.StringValue)
		return outcomes[text.GetValue()]
	}}, nil)
	s.pay("a").wantFresh("run 1")
	s.pay("a").wantFresh("run 2")
	s.pay("a").wantReplay("run 2")
	s.pay("b").wantFresh("run 3")
	s.pay("b").wantRefusal(codes.Unknown, idem.ErrOutcomeUnknown)
}

func TestAResponseThatCannotBeKeptIsNotRunAgain(t *testing.T) {
	large := strings.Repeat("x", 101)
	for _, c := range []struct {
		reply proto.Message
		err   error
		code  string
	}{{wrapperspb.String(large), nil, "OK"}, {nil, status.Error(codes.NotFound, large), "NotFound"}, {wrapperspb.String("\xff"), nil, "OK"}} {
		s := newShop(t, idemgrpc.Options{MaxResponseBytes: 100}, func(context.Context, proto.Message) (proto.Message, error) { return c.reply, c.err })
		if first := s.pay("k"); proto.Size(c.reply) > 100 {
			first.wantFresh(large)
		}
		second := s.pay("k")
		second.wantRefusal(codes.FailedPrecondition, idem.ErrResultNotStored)
		if info, _ := status.Convert(second.err).Details()[0].(*errdetails.ErrorInfo); info.GetMetadata()["first_code"] != c.code {
			t.Errorf("the detail is %v", info)
		}
		s.wantRuns(1)
	}
}

func TestAPanicIsUnknownUntilTheHookKnows(t *testing.T) {
	responses := make(chan idemgrpc.Response, 3)
	responses <- idemgrpc.Response{}
	responses <- idemgrpc.Response{Message: amount(1)}
	responses <- idemgrpc.Response{Message: wrapperspb.String("found")}
	s := newShop(t, idemgrpc.Options{Recover: func(context.Context, idem.Info) (idemgrpc.Response, idem.Verdict, error) {
		return <-responses, idem.Happened, nil
	}}, func(ctx context.Context, _ proto.Message) (proto.Message, error) {
		testkit.Check(grpc.SendHeader(ctx, metadata.Pairs("h", "1")))
		panic("card 4242")
	})
	for range 3 {
		if refusal := s.pay("k").wantRefusal(codes.Unknown, idem.ErrOutcomeUnknown); refusal.Retry || strings.Contains(refusal.Detail, "4242") {
			t.Errorf("the refusal is %+v", refusal)
		}
	}
	s.pay("k").wantReplay("found")
	s.pay("k").wantReplay("found")
	if s.wantRuns(1); !s.Logs.Has("card 4242") {
		t.Error("the panic was not logged")
	}
}

func slow(duration time.Duration) handler {
	return func(ctx context.Context, _ proto.Message) (proto.Message, error) {
		select {
		case <-time.After(duration):
			return nil, grpc.SetHeader(ctx, metadata.Pairs("h", "1"))
		case <-ctx.Done():
			return nil, status.Error(codes.ResourceExhausted, "an echo of the cancellation")
		}
	}
}

func TestACallerThatGivesUpCancelsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, idemgrpc.Options{}, slow(8*time.Second))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if a := s.invoke(ctx, pay, amount(5), keyName, "k"); status.Code(a.err) != codes.DeadlineExceeded {
			t.Errorf("got %v", a.err)
		}
		if refusal := s.pay("k").wantRefusal(codes.Aborted, idem.ErrInProgress); !refusal.Retry {
			t.Errorf("the refusal is %+v", refusal)
		}
		var waiters sync.WaitGroup
		for range 20 {
			waiters.Go(func() {
				a := s.pay("k")
				if a.wantReplay("run 1"); a.header["h"] == nil {
					t.Errorf("the header is %v", a.header)
				}
			})
		}
		waiters.Wait()
		s.wantRuns(1)
	})
}

func TestTheRunTimeoutNeverFreesTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, idemgrpc.Options{}, slow(time.Hour))
		s.pay("k").wantRefusal(codes.DeadlineExceeded, idem.ErrOutcomeUnknown)
		s.pay("k").wantRefusal(codes.Unknown, idem.ErrOutcomeUnknown)
		s.wantRuns(1)
	})
}

func TestNothingRunsWithoutTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, idemgrpc.Options{}, nil)
		s.Link.Break("Claim", testkit.Drop)
		if refusal := s.pay("k").wantRefusal(codes.Unavailable, idem.ErrStoreUnavailable); !refusal.Retry || strings.Contains(refusal.Detail, testkit.ErrLink.Error()) {
			t.Errorf("the refusal is %+v", refusal)
		}
		s.wantRuns(0)
	})
}

func TestTwoInterceptorsActAsOne(t *testing.T) {
	instance := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{})
	s := shopOn(t, instance, idemgrpc.Options{}, nil, grpc.UnaryInterceptor(testkit.Must(idemgrpc.UnaryServerInterceptor(instance.Engine, idemgrpc.Options{}))))
	s.pay("k").wantFresh("run 1")
	s.pay("k").wantReplay("run 1")
}

// conflictError is how PostgreSQL's drivers report a serialization failure.
type conflictError struct{}

func (conflictError) Error() string    { return "could not serialize access" }
func (conflictError) SQLState() string { return "40001" }

func TestInSQLAConflictIsRedoneAndAnErrorUndone(t *testing.T) {
	pool := testkit.Must(sql.Open("sqlite3", ":memory:"))
	defer pool.Close()
	pool.SetMaxOpenConns(1)
	testkit.Must(pool.ExecContext(t.Context(), `CREATE TABLE payments (amount INTEGER)`))
	db := testkit.Must(idemsql.New(t.Context(), pool, idemsql.Options{}))
	defer func() { testkit.Check(db.Shutdown(t.Context())) }()

	failures := make(chan error, 3)
	failures <- errors.New("broken")
	failures <- conflictError{}
	failures <- nil
	s := shopOn(t, testkit.Instance{Engine: db.Engine()}, idemgrpc.Options{}, func(ctx context.Context, request proto.Message) (proto.Message, error) {
		if !proto.Equal(request, amount(5)) {
			t.Errorf("the handler got %v", request)
		}
		proto.Reset(request)
		testkit.Check(grpc.SetHeader(ctx, metadata.Pairs("h", "1")))
		return nil, db.Transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
			testkit.Must(tx.ExecContext(ctx, `INSERT INTO payments VALUES (5)`))
			return <-failures
		})
	})
	if a := s.pay("k"); status.Code(a.err) != codes.Unknown {
		t.Errorf("got %v", a.err)
	}
	redone := s.pay("k")
	redone.wantFresh("run 3")
	s.pay("k").wantReplay("run 3")
	var payments int
	testkit.Check(pool.QueryRowContext(t.Context(), `SELECT count(*) FROM payments`).Scan(&payments))
	if payments != 1 || len(redone.header["h"]) != 1 {
		t.Errorf("there are %d payments, and the header is %v", payments, redone.header)
	}
}
func TestMarkedErrorsMeanWhatTheyDoInDo(t *testing.T) {
	var s *shop
	s = newShop(t, idemgrpc.Options{}, func(context.Context, proto.Message) (proto.Message, error) {
		failure := status.Error(codes.NotFound, "no such card")
		if s.runs.Load() == 1 {
			return nil, idem.Retryable(failure)
		}
		return nil, idem.Uncertain(failure)
	})
	for range 2 {
		if err := s.pay("k").err; status.Code(err) != codes.NotFound {
			t.Fatal(err)
		}
	}
	s.pay("k").wantRefusal(codes.Unknown, idem.ErrOutcomeUnknown)
	s.wantRuns(2)
}

func TestUncertainOutweighsMarkRetryable(t *testing.T) {
	s := newShop(t, idemgrpc.Options{}, func(ctx context.Context, _ proto.Message) (proto.Message, error) {
		idem.MarkRetryable(ctx)
		return nil, idem.Uncertain(status.Error(codes.NotFound, "the bank's reply was lost"))
	})
	if err := s.pay("k").err; status.Code(err) != codes.NotFound {
		t.Fatal(err)
	}
	s.pay("k").wantRefusal(codes.Unknown, idem.ErrOutcomeUnknown)
	s.wantRuns(1)
}

func TestRefusalOfAnotherServiceIsNotStored(t *testing.T) {
	entered, finish := make(chan struct{}), make(chan struct{})
	bank := newShop(t, idemgrpc.Options{Policy: idem.Policy{Wait: idem.NoWait}}, func(context.Context, proto.Message) (proto.Message, error) {
		close(entered)
		<-finish
		return nil, nil
	})
	done := make(chan struct{})
	go func() {
		defer close(done)
		bank.pay("wire")
	}()
	<-entered
	s := newShop(t, idemgrpc.Options{}, func(context.Context, proto.Message) (proto.Message, error) { return nil, bank.pay("wire").err })
	if err := s.pay("k").err; status.Code(err) != codes.Aborted {
		t.Error(err)
	}
	close(finish)
	<-done
	s.pay("k").wantFresh("run 2")
}
