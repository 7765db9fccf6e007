package httpcore

import (
	"context"
	"encoding/hex"
	"errors"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/settle"
	"github.com/idem/idem/internal/verify/jwtauth"
	"github.com/idem/idem/internal/verify/webhook"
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

// Work is an [idem.Run], which may be under a lock, or a lock with no record.
type Work = settle.Work

// Exchange is the state of one protected request. It can be reused after Close.
type Exchange struct {
	Run Work

	core    *Core
	req     Request
	ctx     context.Context // the request's, with what observers have added
	request idem.Request
	spool   spool
	headers Headers
	browser browser
	parts   fingerprint.Request
	tag     requestTag
	result  []byte      // of a small replay
	held    *heldResult // of a large one
	redo    idem.Redo
	refused idem.Code

	format1Credentials func() []byte // for x.request, if it is bound to a caller

	keyless  bool // it is here only for the route's lock
	lockName string

	// These are worked out when first needed.
	fingerprinted bool
	claims        *jwtauth.Claims
	delivery      webhook.Delivery

	recording
}

// collectHeaders takes from req the headers that the core watches.
func (x *Exchange) collectHeaders(core *Core, req Request) {
	x.headers.start(core)
	req.OfferHeaders(&x.headers)
}

// Protects reports whether the core protects a request. If so, Begin and Close
// must follow. Otherwise the request passes.
func (x *Exchange) Protects(core *Core, req Request) bool {
	x.collectHeaders(core, req)
	method, strategy := req.Method(), core.options.Strategy
	if IsSafe(method) {
		return false
	}
	// A key outweighs an upgrade, which the handler is free to ignore.
	x.keyless = strategy == Off || strategy == Key && len(x.headers.get(keyLines)) == 0 && (!core.mustHaveKey(req) || core.locker == nil && isUpgrade(req))
	if x.keyless && core.locker == nil {
		return false
	}
	x.attach(core, req, method)
	return true
}

func (x *Exchange) attach(core *Core, req Request, method string) {
	x.core, x.spool.core, x.req, x.parts.Method = core, core, req, method
	x.spool.req, x.request.HoldResult = req, true
	x.parts.Path, x.parts.Query = req.Target()
	x.parts.Host = req.Host()
	x.parts.ContentType, x.parts.Compressed = "", len(codings(x.headers.get(contentEncodingLines))) > 0
	if types := x.headers.get(contentTypeLines); len(types) == 1 { // servers disagree about two
		x.parts.ContentType = types[0]
	}
}

// Begin decides about a protected request. The error goes with Refuse.
func (x *Exchange) Begin() (Action, error) {
	c := x.core
	x.arrive()
	err := x.read()
	if err == nil && c.locker != nil {
		err = x.readLockName()
	}
	switch {
	case errors.Is(err, errHandshake):
		return Pass, nil
	case err != nil:
		return Refuse, err
	case x.keyless:
		return x.lockOnly()
	}
	var entry *recentEntry
	if x.tagRequest() {
		var found bool
		if entry, found = c.recent.find(&x.tag); found {
			var receipt idem.Receipt
			entry.load(&x.tag, &receipt)
			if result, done := c.engine.Replay(&x.request, &receipt); done {
				return x.repeat(receipt, result)
			}
		}
	}
	if err := x.describe(); err != nil {
		return Refuse, err
	}
	return x.ask(entry)
}

// Conflicted reports, after Settle, whether the handler's transaction was rolled back and is
// worth running again. If so the adapter drops the response, unless part of it has left, and calls Again.
func (x *Exchange) Conflicted() bool {
	err := x.Run.RolledBack()
	return err != nil && x.redo.Again(x.req.Context(), err)
}

// Again is Begin for a request that has Conflicted.
func (x *Exchange) Again() (Action, error) {
	x.reset(&x.core.memory)
	x.Run = nil
	return x.ask(nil)
}

// ask has the engine decide.
func (x *Exchange) ask(entry *recentEntry) (Action, error) {
	run, record, err := x.core.engine.Begin(x.ctx, &x.request)
	switch {
	case errors.Is(err, idem.ErrNested) && x.core.locker != nil: // a guard further out has the record
		return x.lockOnly()
	case errors.Is(err, idem.ErrNested):
		return Pass, nil
	case err != nil:
		return Refuse, err
	case run == nil:
		receipt := idem.Receipt{ID: record.ID, Owner: record.Owner}
		if entry != nil {
			entry.store(&x.tag, receipt)
		}
		return x.repeat(receipt, record.Result)
	case entry != nil:
		entry.store(&x.tag, run.Receipt())
	}
	if x.core.locker != nil {
		return x.takeLock(run)
	}
	x.Run = run
	return Run, nil
}

func (x *Exchange) repeat(receipt idem.Receipt, result []byte) (Action, error) {
	defer x.request.FreeResult()
	if x.core.options.RejectDuplicates {
		return Refuse, x.core.errDuplicate()
	}
	x.DropBody()
	if err := x.keepResult(receipt, result); err != nil {
		return Refuse, err
	}
	return Replay, nil
}

// read takes from the request what says whose it is and what it asks.
func (x *Exchange) read() (err error) {
	c, r := x.core, &x.request
	if x.keyless {
		return x.readBody()
	}
	if c.options.Strategy == Key {
		if r.Key, err = c.parseKey(x.headers.get(keyLines)); err != nil {
			return err
		}
	}
	if err := x.readBody(); err != nil {
		return err
	}
	if c.options.Strategy == Webhook {
		x.noteBrowser()
		return x.readDelivery()
	}
	if err := x.readCaller(); err != nil {
		return err
	}
	x.noteBrowser()
	switch c.options.Strategy {
	case Token:
		return x.readToken()
	case Resource:
		return x.readID()
	}
	return nil
}

func (x *Exchange) readBody() error {
	if err := x.req.ReadBody(x.core.options.BodyTimeout, &x.spool); err != nil {
		return err
	}
	x.spool.show(&x.parts.Body)
	return nil
}

// describe completes the engine's request.
func (x *Exchange) describe() error {
	c, r := x.core, &x.request
	r.Method, r.Path = x.parts.Method, x.parts.Path
	r.SecretScope, r.TrustedScope, r.Recover = c.secretScope, c.trusted, c.recover
	if c.options.Strategy != Token { // which has set its own
		r.Policy = c.options.Policy
	}
	if err := x.fingerprint(); err != nil {
		return err
	}
	if c.options.Strategy == Digest {
		r.Key = hex.EncodeToString(r.Fingerprint[:])
	}
	r.Labels = x.labels()
	return nil
}

// fingerprint also finds the values of the body's sources. A sender may change a delivery between retries, so that has none.
func (x *Exchange) fingerprint() (err error) {
	if x.fingerprinted {
		return nil
	}
	if x.fingerprinted = true; x.core.options.Strategy == Webhook {
		x.request.Fingerprint, x.parts.Found = fingerprint.Sum{}, fingerprint.Found{}
	} else if x.request.Fingerprint, err = x.core.fingerprinter.Sum(&x.parts); err != nil {
		return x.spool.failed(err)
	}
	return nil
}

// Body returns the request's body. It must not be read after Close.
func (x *Exchange) Body() fingerprint.Body { return x.parts.Body }

// DropBody frees the request's body early, before a response that may be slow to send.
func (x *Exchange) DropBody() { x.spool.reset() }

// LargeReplay reports whether the stored response that Replay will write counts against a budget.
func (x *Exchange) LargeReplay() bool { return x.held != nil }

// Close frees what the exchange holds.
func (x *Exchange) Close() {
	x.leave()
	x.spool.reset()
	x.spool.req = nil
	if x.held != nil {
		x.held.release()
		x.held = nil
	}
	if x.Run != nil {
		x.reset(&x.core.memory)
	}
	x.Run, x.req, x.ctx, x.refused, x.result, x.parts.Body = nil, nil, nil, "", nil, fingerprint.Body{}
	r := &x.request
	r.Op, r.Key, r.Credentials, r.Format1Credentials, r.IfNew = "", "", r.Credentials[:0], nil, nil
	r.Variant = r.Variant[:0]
	x.fingerprinted, x.claims, x.redo, x.lockName = false, nil, idem.Redo{}, ""
}
