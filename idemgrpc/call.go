package idemgrpc

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc/internal/protosum"
)

// strategy is part of each record's identity. The method is not, so using a key again on another method is refused as key-reused.
const strategy = "grpc"

// maxPooledBytes limits the buffers of a pooled call, so that a rare huge call does not keep its memory.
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
	r.Fingerprint, err = fingerprint(&c.summer, c.method.name, c.message)
	if err != nil {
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
	} else {
		sum, err = summer.Sum(method, message)
	}
	if err == nil {
		return sum, nil
	}
	return sum, status.Errorf(codes.Internal, "idemgrpc: the call was not run, as its request cannot be compared with a retry: %v. Mend that, or Skip %s", err, method)
}

// serve has the engine run the handler, and returns the handler's answer, a replay or a refusal.
func (c *call) serve(ctx context.Context, request any, handler grpc.UnaryHandler) (any, error) {
	var reply any
	var response Response
	ran := false
	answer, err := c.guard.engine.Execute(ctx, &c.request, func(run *idem.Run) idem.Report {
		// The handler may have changed its request, and must not see that change when it runs again after a conflict.
		if ran {
			if err := c.summer.Restore(c.message); err != nil {
				return idem.Report{Outcome: idem.WorkCrashed, Err: err, Final: true}
			}
		}
		ran = true
		reply, response = c.run(run.Context(), request, handler)
		return c.report(run, &response)
	})
	switch {
	case errors.Is(err, idem.ErrNested) && !ran: // an outer interceptor has the record
		return handler(ctx, request)
	case err != nil:
		return nil, c.refuse(ctx, err)
	case answer.Replayed:
		return c.replay(ctx, answer.Result)
	}
	sendMetadata(ctx, response.Header, response.Trailer)
	return reply, response.Err
}

// run calls the handler, and holds its metadata back.
func (c *call) run(ctx context.Context, request any, handler grpc.UnaryHandler) (any, Response) {
	// The recorder is never reused, since a handler's goroutine could outlive the call.
	held := &recorder{method: c.method.name, key: c.request.Key}
	reply, err := handler(grpc.NewContextWithServerTransportStream(ctx, held), request)
	held.end()
	if held.released {
		idem.MarkRetryable(ctx)
	}
	return reply, Response{Message: asMessage(reply), Err: err, Header: held.header, Trailer: held.trailer}
}

// report tells the engine what the handler's response means.
func (c *call) report(run *idem.Run, response *Response) idem.Report {
	options, failure := &c.guard.options, statusOf(response.Err)
	chosen := ByCode
	if options.Outcome != nil {
		chosen = options.Outcome(c.method.name, *response)
	}
	report := idem.Report{Outcome: chosen.of(response.Err, failure), Err: response.Err}
	switch {
	case report.Outcome == idem.WorkInconclusive && run.Interrupted() != nil:
		report.Outcome = idem.WorkFailed // the code only echoes the cancellation, and the engine's refusal says more
	case report.Outcome == idem.WorkSucceeded || report.Outcome == idem.WorkFailed:
		var err error
		c.result, err = appendResult(c.result[:0], response, failure, options.MaxResponseBytes)
		if err != nil {
			c.guard.engine.Logger().Warn("the response cannot be kept; retries will get result-not-stored", "method", c.method.name, "error", err)
		}
		report.Result = c.result
	}
	return report
}
