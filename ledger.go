package idem

import (
	"bytes"
	"context"
	"errors"
	"time"
)

// Ledger keeps each record in the transaction of its work, so that both commit or neither does.
// No record is ever unknown, and none needs a lease. Package idemsql has a Ledger.
//
// The errors of Begin, and those of a Transaction, are refusals or the error of the context.
//
// Get may defer a large result as a [Store] does, and so may Begin, if Get would find that record.
type Ledger interface {
	// Begin opens a transaction and writes the claim in it. If the id has a record, Begin returns
	// that record, which is done, and no transaction. If a rival transaction holds the id, Begin returns a record
	// that has only the state Running, and the engine asks again later. It may first wait for the rival, up to policy.Wait.
	Begin(ctx context.Context, claim Claim, policy Policy) (Transaction, Record, error)
	// Joins reports whether Begin would join a transaction that ctx already has, instead of opening one.
	Joins(ctx context.Context) bool
	// Get returns the committed record with this id, whose State is Absent if there is none. It waits for no transaction.
	Get(ctx context.Context, id ID) (Record, error)
}

// Transaction holds a claim. Either Commit or Rollback is called, once, and ends within 5 s.
// If their error wraps a [*Conflict], the work is run again.
type Transaction interface {
	// Bind returns a context through which the work finds the transaction. It includes a
	// [TransactionWatch], which Commit and Rollback end.
	Bind(ctx context.Context) context.Context
	// Commit adds the result to the record, and commits. It does not keep the slice.
	Commit(result []byte) error
	// Rollback undoes the work and the claim.
	Rollback() error
}

// NewOnLedger starts an engine whose work runs in transactions.
func NewOnLedger(ledger Ledger, options Options) (*Engine, error) {
	e, err := newEngine(options)
	if err != nil {
		return nil, err
	}
	e.ledger, e.records = ledger, ledger
	return e, nil
}

// Leased returns the receipt of the innermost guarded work under ctx that is not in a transaction of its own, or the
// zero Receipt. A ledger must not let such work join an older transaction: its result would be stored even after a rollback.
func Leased(ctx context.Context) Receipt {
	for run := range runsAround(ctx) {
		if !run.inTransaction() {
			return run.receipt
		}
	}
	return Receipt{}
}

// claimInTransaction lets one caller for each id go to the database. Its duplicates in
// this process wait for what it finds, so that they hold no connection meanwhile.
func (a *arrival) claimInTransaction(claim Claim, from *inheritance) (*Run, error) {
	e := a.engine
	if a.nested() {
		return nil, errNested()
	}
	a.startWaiting()
	if e.ledger.Joins(a.ctx) { // what a joined transaction sees is not final, so nobody else may wait for it
		return a.askLedger(claim, from, newWatch(a.id))
	}
	for {
		w, first := e.watches.join(a.id)
		if first {
			return a.askLedger(claim, from, w)
		}
		err := a.await(w)
		if errors.Is(err, ErrInProgress) {
			return nil, a.lookForResult(w)
		}
		if err != nil || a.record.State == Done {
			return nil, err
		}
	}
}

// askLedger tries the claim until it wins, meets a result, or has waited long enough for a rival in another process.
func (a *arrival) askLedger(claim Claim, from *inheritance, w *watch) (*Run, error) {
	e := a.engine
	for {
		policy := a.policy
		policy.Wait = max(a.waitUntil-e.now(), 0)
		transaction, record, err := e.ledger.Begin(a.ctx, claim, policy)
		if transaction != nil {
			run := &transactionRun{transaction: transaction, watch: w, meta: bytes.Clone(claim.Meta)}
			run.ctx.values = transaction.Bind(a.ctx)
			run.adopt(from, claim.Owner)
			run.start(a, run, claim.Owner, e.now())
			w.working.Store(true)
			w.confirm()
			return &run.Run, nil
		}
		if err == nil && record.State == Running {
			w.confirm()
			err = a.pauseForRival()
			if err == nil {
				continue
			}
			record = Record{}
		}
		// Only an outage concerns the duplicates. After any other error the next of them tries its own claim.
		var outage error
		if errors.Is(err, ErrStoreUnavailable) {
			outage = e.storeFailed(err)
			err = outage
		}
		e.watches.publish(w, record, outage)
		a.record = record
		return nil, err
	}
}

// lookForResult is for a duplicate that has waited in vain behind another caller in this process. What
// that caller knows may be out of date, and another process may have given out the result since.
func (a *arrival) lookForResult(w *watch) (err error) {
	e := a.engine
	// Work that runs in this process may hold the pool's last connection, so then a slow read is no outage.
	working, limit := w.working.Load(), &e.calls
	if working {
		limit = &e.quickCalls
	}
	a.record, err = e.ledger.Get(limit.Context(a.ctx), a.id)
	switch {
	case err == nil && a.record.State == Done:
		return nil
	case err == nil, working && errors.Is(err, context.DeadlineExceeded):
		return errInProgress()
	}
	return e.storeFailed(err)
}

// transactionRun is a Run on a [Ledger].
type transactionRun struct {
	Run
	transaction Transaction
	// watch and meta let the duplicates in this process replay the result without reading it.
	watch *watch
	meta  []byte
	// rolledBack is what went wrong with the transaction.
	rolledBack error
}

func (r *transactionRun) end(how settlement, result []byte) error {
	defer r.retire()
	var committed Record
	defer func() { r.engine.watches.publish(r.watch, committed, nil) }()
	r.watch.working.Store(false)
	if how != storeResult {
		r.rolledBack = r.transaction.Rollback()
		return nil
	}
	r.rolledBack = r.transaction.Commit(result)
	if r.rolledBack == nil && r.engine.watches.hasWaiters(r.watch) {
		committed = Record{ID: r.receipt.ID, State: Done, Owner: r.receipt.Owner, Meta: r.meta, Result: bytes.Clone(result)}
	}
	return r.rolledBack
}

func (r *transactionRun) refusal(_ settlement, cause error) *Error {
	return RetryLater(ErrRolledBack, "The work for this key did not finish, and its transaction was rolled back.", cause)
}

// logUnknown logs nothing, because a rollback leaves no doubt.
func (r *transactionRun) logUnknown(error) {}

func (r *transactionRun) giveUp() {
	r.ctx.cancel(ErrShutdown)
	r.logError("shutdown cancelled running work; its transaction will be rolled back", nil)
}

func (r *transactionRun) observed() string {
	if r.rolledBack != nil {
		return string(ErrRolledBack)
	}
	return Executed
}

// RolledBack returns what went wrong with the transaction of a Run that is settled, for [Redo.Again].
// It is nil for a Run that is not in a transaction.
func (r *Run) RolledBack() error {
	if run, ok := r.holder.(*transactionRun); ok {
		return run.rolledBack
	}
	return nil
}

// pauseForRival waits before the next try at a claim that another process holds.
func (a *arrival) pauseForRival() error {
	left := a.waitUntil - a.engine.now()
	if left <= 0 {
		return errInProgress()
	}
	defer a.countWait(a.engine.now())
	select {
	case <-time.After(min(remotePoll, left)):
		return nil
	case <-a.ctx.Done():
		return a.ctx.Err()
	}
}
