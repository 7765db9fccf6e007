package idem

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem/internal/deadline"
)

// quickCallTime is for a try that has a full one to fall back on. The two together end within 5 s.
const quickCallTime = 200 * time.Millisecond

func isDefinite(err error) bool {
	_, refused := errors.AsType[*Error](err)
	return refused || errors.Is(err, ErrNotOwner) || errors.Is(err, ErrTooLarge)
}

// get reads a record. A large result waits for its turn, but its memory is not counted afterwards.
func (e *Engine) get(id ID) (Record, error) {
	record, err := e.peek(id)
	if size, deferred := deferredSize(err); deferred {
		var free func()
		record, free, err = e.readLarge(context.Background(), id, size)
		free()
	}
	return record, err
}

// peek is get for a caller that hands the error of a deferred result on to decideAndRead.
func (e *Engine) peek(id ID) (Record, error) { return e.read(&e.deferringCalls, id) }

func (e *Engine) read(calls *deadline.Shared, id ID) (record Record, err error) {
	_, err = calls.Retry(deadline.FewTries, isDefinite, func(ctx context.Context) (err error) {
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

// storeFailed turns a store's error into a refusal. An outage fails every
// request alike, so it is logged once a second.
func (e *Engine) storeFailed(err error) *Error {
	second := int64(e.now()/time.Second) + 1
	_, deferred := deferredSize(err) // which is no failure
	if !deferred && e.storeLogged.Swap(second) != second {
		e.log.Error("the store failed", "error", err)
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	return RetryLater(ErrStoreUnavailable, "The idempotency store did not answer, and the request was not run.", err)
}
