package idem

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem/internal/deadline"
)

// quickCallTime limits a try that has a full one to fall back on. The two together end within 5 s.
const quickCallTime = 200 * time.Millisecond

// isDefinite reports whether a store's error says for certain what the call did, so that another try cannot help.
func isDefinite(err error) bool {
	_, refused := errors.AsType[*Error](err)
	return refused || errors.Is(err, ErrNotOwner) || errors.Is(err, ErrTooLarge)
}

// get reads a record. A large result waits for memory before it is read, but its memory is not counted afterwards.
func (e *Engine) get(ctx context.Context, id ID) (Record, error) {
	record, err := e.peek(ctx, id)
	if size, deferred := deferredSize(err); deferred {
		var free func()
		record, free, err = e.readLarge(context.Background(), id, size)
		free()
	}
	return record, err
}

// peek is get for a caller that reads a deferred result itself.
func (e *Engine) peek(ctx context.Context, id ID) (Record, error) {
	return e.read(ctx, &e.deferringCalls, id)
}

// read makes a few tries at reading a record. The store sees the values of ctx, but not its cancellation. An error is a refusal.
func (e *Engine) read(ctx context.Context, calls *deadline.Shared, id ID) (record Record, err error) {
	_, err = calls.Retry(ctx, deadline.FewTries, isDefinite, func(ctx context.Context) (err error) {
		start := e.startCall()
		record, err = e.records.Get(ctx, id)
		e.endCall("get", start, err)
		return err
	})
	if err != nil {
		return Record{}, e.storeFailed(err)
	}
	return record, nil
}

// claim makes one try at a claim, and tells the observers.
func (e *Engine) claim(ctx context.Context, claim Claim) (Record, error) {
	start := e.startCall()
	record, err := e.store.Claim(ctx, claim)
	e.endCall("claim", start, err)
	return record, err
}

// finish makes one try at finishing a record, and tells the observers.
func (e *Engine) finish(ctx context.Context, finish Finish) error {
	start := e.startCall()
	err := e.store.Finish(ctx, finish)
	e.endCall("finish", start, err)
	return err
}

// storeFailed turns a store's error into a refusal. An outage fails every
// request alike, so it is logged only once a second.
func (e *Engine) storeFailed(err error) *Error {
	second := int64(e.now()/time.Second) + 1
	_, deferred := deferredSize(err) // a deferred result is no failure
	if !deferred {
		lastLogged := e.storeLogged.Swap(second)
		if lastLogged != second {
			e.log.Error("the store failed", "error", err)
		}
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	return RetryLater(ErrStoreUnavailable, "The idempotency store did not answer, and the request was not run.", err)
}
