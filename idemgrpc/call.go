package idemgrpc

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc/internal/protosum"
	"github.com/idem/idem/internal/marks"
	"github.com/idem/idem/internal/settle"
)

// strategy is part of each record's identity. The operation is empty, so that a key on another method is key-reused.
const strategy = "grpc"

// maxPooledBytes keeps a rare huge call from pinning its buffers.
const maxPooledBytes = 16 << 20

// call is the state of one protected call.
type call struct {
	guard   *guard
	method  *method
	message proto.Message
	request idem.Request
	sender  sender
	summer  protosum.Summer
	result  []byte
	refusal idem.Code
}

var calls = sync.Pool{New: func() any { return new(call) }}

func newCall(g *guard, m *method, message proto.Message) *call {
	c, _ := calls.Get().(*call)
	c.guard, c.method, c.message, c.request.Strategy, c.refusal = g, m, message, strategy, ""
	return c
}

func (c *call) close() {
	c.guard.engine.Leave(&c.request, c.refusal)
	clear(c.request.Credentials)
	c.sender.forget()
	c.guard, c.message, c.request = nil, nil, idem.Request{Credentials: c.request.Credentials[:0]}
	if c.summer.Size()+cap(c.result) <= maxPooledBytes {
		calls.Put(c)
	}
}

// describe fills in the engine's request.
func (c *call) describe(ctx context.Context, key string, incoming metadata.MD) (err error) {
	g, r := c.guard, &c.request
	r.Key, r.Method, r.Path, r.Policy, r.Recover = key, "GRPC", c.method.name, g.options.Policy, g.recover
	if err := c.sender.identify(ctx, &g.binding, incoming, r); err != nil {
		return err
	}
	if r.Fingerprint, err = fingerprint(&c.summer, c.method.name, c.message); err != nil {
		return err
	}
	if g.options.Labels != nil {
		r.Labels = g.options.Labels(ctx, c.message)
	}
	return nil
}

func fingerprint(summer *protosum.Summer, method string, message proto.Message) (sum [sha256.Size]byte, err error) {
	if message == nil {
		err = errors.New("it is no protobuf message")
	} else if sum, err = summer.Sum(method, message); err == nil {
		return sum, nil
	}
	return sum, status.Errorf(codes.Internal, "idemgrpc: the call was not run, as its request cannot be compared with a retry: %v. Mend that, or Skip %s", err, method)
}

func (c *call) serve(ctx context.Context, request any, handler grpc.UnaryHandler) (any, error) {
	for redo := (idem.Redo{}); ; {
		run, record, err := c.guard.engine.Begin(ctx, &c.request)
		switch {
		case err == nil && run == nil:
			return c.replay(ctx, record.Result)
		case errors.Is(err, idem.ErrNested): // an interceptor further out has the record
			return handler(ctx, request)
		case err != nil:
			return nil, c.refuse(ctx, err)
		}
		reply, response, refusal := c.run(run, request, handler)
		// The handler may have changed its request, and must not see that when it runs again.
		if redo.Again(ctx, run.RolledBack()) && c.summer.Restore(c.message) == nil {
			continue
		} else if refusal != nil {
			return nil, c.refuse(ctx, refusal)
		}
		sendMetadata(ctx, response.Header, response.Trailer)
		return reply, response.Err
	}
}

// run calls the handler and settles the record. After a refusal the caller must not get the response.
func (c *call) run(run *idem.Run, request any, handler grpc.UnaryHandler) (reply any, response Response, refusal error) {
	// It is never reused, since a handler's goroutine could outlive the call.
	held, settled := &recorder{method: c.method.name, key: c.request.Key}, false
	defer func() {
		if !settled { // the cause is nil when the goroutine is exiting
			c.guard.engine.Logger().Error("the handler panicked", "method", c.method.name, "panic", fmt.Sprint(recover()), "stack", string(debug.Stack()))
			refusal = run.Crash(errors.New("the handler panicked"))
		}
	}()
	reply, err := handler(grpc.NewContextWithServerTransportStream(run.Context(), held), request)
	if held.end(); held.released || marks.IsRetryable(err) {
		idem.MarkRetryable(run.Context())
	}
	response = Response{Message: asMessage(reply), Err: err, Header: held.header, Trailer: held.trailer}
	refusal, settled = c.record(run, &response), true
	return reply, response, refusal
}

func (c *call) record(run *idem.Run, response *Response) (err error) {
	options, failure, outcome := &c.guard.options, statusOf(response.Err), ByCode
	if options.Outcome != nil {
		outcome = options.Outcome(c.method.name, *response)
	}
	if marks.IsUncertain(response.Err) {
		outcome = Unknown
	} else if !settle.Outcome(outcome).Decided() {
		outcome = outcomeByCode(failure)
	}
	if outcome == Store || outcome == failed {
		if c.result, err = appendResult(c.result[:0], response, failure, options.MaxResponseBytes); err != nil {
			c.guard.engine.Logger().Warn("the response cannot be kept; retries will get result-not-stored", "method", c.method.name, "error", err)
		}
	}
	if outcome == Unknown && run.Interrupted() != nil && !run.Retryable() { // the code is an echo of the cancellation, and the refusal says more
		return run.Abandon(run.Interrupted())
	}
	return settle.Apply(run, settle.Outcome(outcome), c.result, failure.Code() == codes.OK)
}
