package idem

import (
	"context"
	"errors"
	"time"
)

// One try takes at most storeCallTime plus storeContextReuse, and none starts
// later than storeRetryTime after the first. So a caller has its answer within
// 5 s, also after a quick try, whatever the store does.
const (
	storeCallTime     = 2 * time.Second
	quickCallTime     = 200 * time.Millisecond
	storeContextReuse = 100 * time.Millisecond
	storeRetryTime    = 2400 * time.Millisecond
	firstRetryPause   = 10 * time.Millisecond

	// fewTries is for calls whose failure loses nothing: the caller can retry.
	fewTries = 3
	// manyTries is for results, which are worth all of storeRetryTime.
	manyTries = 10
)

// storeContext is the deadline of bookkeeping. Calls that start close together
// share one, so that a call costs no timer.
type storeContext struct {
	context.Context
	quick   context.Context // for a try that has a full one to fall back on
	created time.Duration
}

func (e *Engine) bookkeeping() *storeContext {
	if shared := e.storeContext.Load(); shared != nil {
		return shared
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeCallTime+storeContextReuse)
	quick, cancelQuick := context.WithTimeout(ctx, quickCallTime+storeContextReuse)
	shared := &storeContext{Context: ctx, quick: quick, created: e.now()}
	e.storeContext.Store(shared)
	time.AfterFunc(storeContextReuse, func() {
		e.storeContext.CompareAndSwap(shared, nil)
		time.AfterFunc(storeCallTime+storeContextReuse, func() { cancelQuick(); cancel() })
	})
	return shared
}

// callStore repeats call while its outcome is in doubt. It reports whether any
// try may have reached the store without an answer coming back.
func (e *Engine) callStore(tries int, call func(context.Context) error) (doubtful bool, err error) {
	ctx := e.bookkeeping()
	giveUp := ctx.created + storeRetryTime
	for pause := firstRetryPause; ; pause *= 2 {
		if err = call(ctx.Context); err == nil || isDefinite(err) {
			return doubtful, err
		}
		doubtful = true
		if tries--; tries == 0 || e.now()+pause > giveUp {
			return true, err
		}
		time.Sleep(pause)
		ctx = e.bookkeeping()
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
