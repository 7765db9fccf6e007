package idem

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// Ledger keeps each record in the transaction of its work, so that both commit or
// neither does. No record is ever unknown, and none needs a lease. Package idemsql has one.
//
// Its errors, and those of its transactions, are refusals or the error of the context.
type Ledger interface {
	// Begin opens a transaction and writes the claim in it. If the id has a record,
	// it returns that, which is done, and no transaction. It waits for a rival
	// transaction as long as the policy says.
	Begin(ctx context.Context, claim Claim, policy Policy) (Transaction, Record, error)
	// Get is that of [Store], and sees only what has been committed.
	Get(ctx context.Context, id ID) (Record, error)
}

// Transaction holds a claim. Either Commit or Rollback is called, once, and ends within 5 s.
// An error of theirs that wraps a [*Conflict] has the work run again.
type Transaction interface {
	// Bind returns a context through which the work finds the transaction. It includes a
	// [TransactionWatch], which Commit and Rollback end.
	Bind(ctx context.Context) context.Context
	// Commit adds the result, which it does not keep.
	Commit(result []byte) error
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

func (a *arrival) claimInTransaction(claim Claim) (*Run, error) {
	if a.nested() {
		return nil, errNested()
	}
	transaction, record, err := a.engine.ledger.Begin(a.ctx, claim, a.policy)
	if errors.Is(err, ErrStoreUnavailable) {
		return nil, a.engine.storeFailed(err)
	} else if a.record = record; transaction == nil {
		return nil, err
	}
	return a.newRun(claim.Lease, 1, a.engine.now(), transaction), nil
}

// Leased returns the receipt of the innermost guarded work under ctx that is not in a transaction of its
// own, or the zero one. A ledger must not let such work join a transaction that is older than it.
func Leased(ctx context.Context) Receipt {
	for run := range runsAround(ctx) {
		if !run.inTransaction() {
			return run.Receipt()
		}
	}
	return Receipt{}
}

func (r *Run) endTransaction(finish Finish) error {
	defer r.retire()
	if finish.State != Done {
		r.rare.rolledBack = r.rare.transaction.Rollback()
		return nil
	}
	r.rare.rolledBack = r.rare.transaction.Commit(finish.Result)
	return r.rare.rolledBack
}

// RolledBack returns what went wrong with the transaction of a Run that is settled, for [Redo.Again].
func (r *Run) RolledBack() error {
	if r.rare == nil {
		return nil
	}
	return r.rare.rolledBack
}

// Conflict is the failure of a transaction that may succeed if it is run again from its start.
type Conflict struct {
	Err error
	// Attempts is how many are worthwhile, counting the first.
	Attempts int
}

func (c *Conflict) Error() string { return c.Err.Error() }

func (c *Conflict) Unwrap() error { return c.Err }

const (
	maxRedoTime  = 30 * time.Second
	maxRedoPause = 100 * time.Millisecond
)

// Redo paces the attempts at one transaction. The zero value is ready.
type Redo struct {
	failures int
	since    time.Time
}

// Again reports, after a pause, whether an attempt that ended with err is to be followed by another.
func (r *Redo) Again(ctx context.Context, err error) bool {
	if err == nil {
		return false
	}
	if r.failures++; r.failures == 1 {
		r.since = time.Now()
	}
	conflict, ok := errors.AsType[*Conflict](err)
	if !ok || r.failures >= conflict.Attempts || time.Since(r.since) > maxRedoTime {
		return false
	}
	select {
	case <-time.After(rand.N(min(time.Millisecond<<min(r.failures, 10), maxRedoPause))):
		return true
	case <-ctx.Done():
		return false
	}
}
