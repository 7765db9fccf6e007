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

func (e *Engine) get(id ID) (record Record, err error) {
	_, err = e.bookkeeping.Retry(deadline.FewTries, isDefinite, func(ctx context.Context) (err error) {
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
	if e.storeLogged.Swap(second) != second {
		e.log.Error("the store failed", "error", err)
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	return RetryLater(ErrStoreUnavailable, "The idempotency store did not answer, and the request was not run.", err)
}
