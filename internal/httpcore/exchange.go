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

	core    *Core
	req     Request
	request idem.Request
	spool   spool
	headers Headers
	parts   fingerprint.Request
	tag     requestTag
	result  []byte // of a replay

	recording
}

// Protects reports whether the core protects a request. If so, Begin and Close
// must follow. Otherwise the request passes.
func (x *Exchange) Protects(core *Core, req Request) bool {
	x.headers.list, x.headers.found = &core.watched, 0
	req.OfferHeaders(&x.headers)
	method := req.Method()
	mustHaveKey := core.options.Required && (method == http.MethodPost || method == http.MethodPatch)
	// A key outweighs an upgrade, which the handler is free to ignore.
	if IsSafe(method) || len(x.headers.get(keyLines)) == 0 && (!mustHaveKey || isUpgrade(req)) {
		return false
	}
	x.core, x.spool.core, x.req, x.parts.Method = core, core, req, method
	return true
}

// Begin decides about a protected request. The error goes with Refuse.
func (x *Exchange) Begin() (Action, error) {
	c := x.core
	if err := x.read(); err != nil {
		return Refuse, err
	}
	var entry *recentEntry
	if x.tagRequest() {
		var found bool
		if entry, found = c.recent.find(&x.tag); found {
			var receipt idem.Receipt
			entry.load(&x.tag, &receipt)
			if result, done := c.engine.Replay(&receipt); done {
				return x.repeat(result)
			}
		}
	}
	if err := x.describe(); err != nil {
		return Refuse, err
	}
	run, record, err := c.engine.Begin(x.req.Context(), &x.request)
	switch {
	case errors.Is(err, idem.ErrNested): // a guard further out has it
		return Pass, nil
	case err != nil:
		return Refuse, err
	case run == nil:
		if entry != nil {
			entry.store(&x.tag, idem.Receipt{ID: record.ID, Owner: record.Owner})
		}
		return x.repeat(record.Result)
	case entry != nil:
		entry.store(&x.tag, run.Receipt())
	}
	x.Run = run
	return Run, nil
}

func (x *Exchange) repeat(result []byte) (Action, error) {
	if x.core.options.RejectDuplicates {
		return Refuse, &idem.Error{Code: idem.ErrDuplicate,
			Detail: "This request has already been handled, and was not run again. Use a new key only for a new operation."}
	}
	x.DropBody()
	x.result = result
	return Replay, nil
}

// read takes from the request what says whose it is and what it asks.
func (x *Exchange) read() (err error) {
	c, req, r, parts := x.core, x.req, &x.request, &x.parts
	parts.Path, parts.Query = req.Target()
	if r.Key, err = c.parseKey(x.headers.get(keyLines)); err != nil {
		return err
	}
	if c.memory.Spent() {
		return errBuffersFull()
	}
	if err := req.ReadBody(c.options.BodyTimeout, &x.spool); err != nil {
		return err
	}
	x.spool.show(&parts.Body)
	parts.Host = req.Host()
	parts.ContentType, parts.Compressed = "", len(codings(x.headers.get(contentEncodingLines))) > 0
	if types := x.headers.get(contentTypeLines); len(types) == 1 { // servers disagree about two
		parts.ContentType = types[0]
	}
	if r.Scope, err = c.scopeOf(req, &parts.Body); err != nil {
		return err
	}
	if !c.trusted {
		r.Credentials = x.appendCredentials(r.Credentials)
	}
	return nil
}

// describe completes the engine's request.
func (x *Exchange) describe() (err error) {
	c, r := x.core, &x.request
	r.Strategy, r.Method, r.Path = "key", x.parts.Method, x.parts.Path
	r.SecretScope, r.TrustedScope, r.Policy, r.Recover = c.secretScope, c.trusted, c.options.Policy, c.recover
	r.Labels = c.labelsOf(x.req, &x.parts.Body)
	if r.Fingerprint, err = c.fingerprinter.Sum(&x.parts); err != nil {
		return x.spool.failed(err)
	}
	return nil
}

// Body returns the request's body. It must not be read after Close.
func (x *Exchange) Body() fingerprint.Body { return x.parts.Body }

// DropBody frees the request's body early, before a response that may be slow to send.
func (x *Exchange) DropBody() { x.spool.reset() }

// ReplaySize returns the size of the stored response that Replay will write.
func (x *Exchange) ReplaySize() int { return len(x.result) }

// Close frees what the exchange holds.
func (x *Exchange) Close() {
	x.spool.reset()
	if x.Run != nil {
		x.reset(&x.core.memory)
	}
	x.Run, x.req, x.result, x.parts.Body = nil, nil, nil, fingerprint.Body{}
	x.request.Key, x.request.Credentials = "", x.request.Credentials[:0]
}

func (x *Exchange) trace(outcome string, status int) {
	if ctx, log := x.req.Context(), x.core.log; log.Enabled(ctx, slog.LevelDebug) {
		log.DebugContext(ctx, "request", "outcome", outcome, "status", status,
			"method", x.parts.Method, "path", x.parts.Path, "key", x.request.Key)
	}
}
