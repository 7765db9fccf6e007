package idem

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem/internal/deadline"
)

// One try takes at most storeCallTime plus deadline.Slack, and none starts
// later than storeRetryTime after the first. So a caller has its answer within
// 5 s, also after a quick try, whatever the store does.
const (
	storeCallTime   = 2 * time.Second
	quickCallTime   = 200 * time.Millisecond
	storeRetryTime  = 2400 * time.Millisecond
	firstRetryPause = 10 * time.Millisecond

	// fewTries is for calls whose failure loses nothing: the caller can retry.
	fewTries = 3
	// manyTries is for results, which are worth all of storeRetryTime.
	manyTries = 10
)

// callStore repeats call while its outcome is in doubt. It reports whether any
// try may have reached the store without an answer coming back.
func (e *Engine) callStore(tries int, call func(context.Context) error) (doubtful bool, err error) {
	ctx := e.bookkeeping.Context()
	first := ctx
	for pause := firstRetryPause; ; pause *= 2 {
		if err = call(ctx); err == nil || isDefinite(err) {
			return doubtful, err
		}
		doubtful = true
		firstEnd, _ := first.Deadline()
		if tries--; tries == 0 || time.Since(firstEnd)+storeCallTime+deadline.Slack+pause > storeRetryTime {
			return true, err
		}
		time.Sleep(pause)
		ctx = e.bookkeeping.Context()
	}
}

func isDefinite(err error) bool {
	_, refused := errors.AsType[*Error](err)
	return refused || errors.Is(err, ErrNotOwner) || errors.Is(err, ErrTooLarge)
}

func (e *Engine) get(id ID) (record Record, err error) {
	_, err = e.callStore(fewTries, func(ctx context.Context) (err error) {
		record, err = e.records.Get(ctx, id)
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
