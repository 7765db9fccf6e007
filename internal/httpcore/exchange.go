package httpcore

import (
	"errors"
	"log/slog"
	"net/http"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
)

// Action is what an adapter does with a request.
type Action int

const (
	// Pass calls the handler as if there were no guard. If the body has been
	// read by then, the handler gets Exchange.Body.
	Pass Action = iota
	// Replay calls Exchange.Replay.
	Replay
	// Refuse answers with the refusal.
	Refuse
	// Run calls the handler with Exchange.Run's context and Exchange.Body,
	// records its response and settles the exchange.
	Run
)

// Exchange is the state of one protected request. It can be reused after Close.
type Exchange struct {
	Run *idem.Run

	core        *Core
	req         Request
	request     idem.Request
	spool       spool
	credentials []byte
	result      []byte // of a replay

	recording
}

// Protects reports whether a request needs an Exchange. Otherwise it passes.
func (c *Core) Protects(req Request) bool {
	method := req.Method()
	if IsSafe(method) {
		return false
	}
	mustHaveKey := c.options.Required && (method == http.MethodPost || method == http.MethodPatch)
	return (mustHaveKey || len(req.Header(c.options.KeyHeader)) > 0) && !isUpgrade(req)
}

// Begin decides about a request that the core protects. The error goes with Refuse.
func (x *Exchange) Begin(core *Core, req Request) (Action, error) {
	x.core, x.spool.core, x.req = core, core, req
	if err := x.describe(); err != nil {
		return Refuse, err
	}
	run, record, err := core.engine.Begin(req.Context(), &x.request)
	switch {
	case run != nil:
		x.Run = run
		return Run, nil
	case err == nil && core.options.RejectDuplicates:
		return Refuse, &idem.Error{Code: idem.ErrDuplicate, Detail: "This request has already been handled, and was not run again. Use a new key only for a new operation."}
	case err == nil:
		x.result = record.Result
		return Replay, nil
	case errors.Is(err, idem.ErrNested): // a guard further out has it
		return Pass, nil
	}
	return Refuse, err
}

func (x *Exchange) describe() (err error) {
	c, req, r := x.core, x.req, &x.request
	path, query := req.Target()
	*r = idem.Request{
		Strategy: "key", Method: req.Method(), Path: path, SecretScope: c.secretScope,
		TrustedScope: c.trusted, Policy: c.options.Policy, Recover: c.recover,
	}
	lines := req.Header(c.options.KeyHeader)
	if len(lines) == 0 {
		return &idem.Error{Code: idem.ErrKeyMissing, Detail: "This request needs an " + c.options.KeyHeader +
			" header. Make one value for the operation, such as a UUID, and send it with every retry."}
	}
	if r.Key, err = c.parseKey(lines); err != nil {
		return err
	}
	if c.memory.Spent() {
		return errBuffersFull()
	}
	if err := req.ReadBody(c.options.BodyTimeout, &x.spool); err != nil {
		return err
	}
	body := x.spool.body()
	if r.Scope, err = c.scopeOf(req, body); err != nil {
		return err
	}
	if !c.trusted {
		x.credentials = c.appendCredentials(x.credentials[:0], req, body)
		r.Credentials = x.credentials
	}
	r.Labels = c.labelsOf(req, body)
	r.Fingerprint, err = c.fingerprinter.Sum(&fingerprint.Request{
		Method: r.Method, Host: req.Host(), Path: path, Query: query, Body: body,
		ContentType: contentType(req), Compressed: len(codings(req.Header("Content-Encoding"))) > 0,
	})
	if err != nil {
		return x.spool.failed(err)
	}
	return nil
}

// contentType is empty, which means bytes, if servers could disagree about it.
func contentType(req Request) string {
	if lines := req.Header("Content-Type"); len(lines) == 1 {
		return lines[0]
	}
	return ""
}

// Body returns the request's body. It must not be read after Close.
func (x *Exchange) Body() fingerprint.Body { return x.spool.body() }

// Close frees what the exchange holds.
func (x *Exchange) Close() {
	x.spool.reset()
	x.recording.reset(&x.core.memory)
	clear(x.credentials)
	x.Run, x.req, x.result, x.request = nil, nil, nil, idem.Request{}
}

func (x *Exchange) trace(outcome string, status int) {
	if ctx, log := x.req.Context(), x.core.log; log.Enabled(ctx, slog.LevelDebug) {
		log.DebugContext(ctx, "request", "outcome", outcome, "status", status,
			"method", x.request.Method, "path", x.request.Path, "key", x.request.Key)
	}
}
