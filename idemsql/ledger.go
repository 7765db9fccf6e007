package idemsql

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/backoff"
	"github.com/idem/idem/idemsql/sqldriver"
	"github.com/idem/idem/internal/sqlkit"
)

// ledger is the [idem.Ledger] that keeps its records in the table idem_calls.
type ledger[Tx any] struct{ db *DB[Tx] }

// conflictPause is the longest pause before a claim that has lost a conflict is tried again.
const conflictPause = 10 * time.Millisecond

// silenceCheckTime is the part of callTime that is kept for finding out why MySQL has not answered an insert.
const silenceCheckTime = time.Second

var (
	errRival  = errors.New("another transaction holds the record")
	errSilent = errors.New("the claim got no answer")
)

// Begin implements [idem.Ledger].
func (l ledger[Tx]) Begin(ctx context.Context, claim idem.Claim, policy idem.Policy) (idem.Transaction, idem.Record, error) {
	c := &call[Tx]{claim: claim, policy: policy, waitUntil: time.Now().Add(policy.Wait)}
	giveUp := time.Now().Add(max(policy.Wait, callTime))
	for {
		record, err := c.try(ctx, l.db)
		if errors.Is(err, errSilent) {
			record, err = l.resultOrRival(ctx, claim.ID)
		}
		switch {
		case err == nil && c.scope != nil:
			return c, record, nil
		case errors.Is(err, errRival):
			return nil, idem.Record{ID: claim.ID, State: idem.Running}, nil
		case !IsConflict(err) || l.Joins(ctx) || time.Now().After(giveUp):
			return nil, record, refusalOf(ctx, err)
		}
		backoff.Sleep(ctx.Done(), rand.N(conflictPause))
	}
}

// Joins implements [idem.Ledger].
func (l ledger[Tx]) Joins(ctx context.Context) bool { return l.db.scopeOf(ctx) != nil }

// resultOrRival follows an insert that MySQL has not answered. A rival transaction and a hung database look
// alike to that insert. A plain read tells them apart, because it waits for no lock.
func (l ledger[Tx]) resultOrRival(ctx context.Context, id idem.ID) (idem.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, silenceCheckTime)
	defer cancel()
	record, err := l.Get(ctx, id)
	if err == nil && record.State == idem.Absent {
		err = errRival
	}
	return record, err
}

// refusalOf turns the error of a claim into what [idem.Ledger] returns.
func refusalOf(ctx context.Context, err error) error {
	_, refused := errors.AsType[*idem.Error](err)
	switch {
	case err == nil || refused || errors.Is(err, errMisused):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case IsConflict(err):
		return errRolledBack(err)
	}
	return errUnavailable(err)
}

func errRolledBack(cause error) *idem.Error {
	return idem.RetryLater(idem.ErrRolledBack, "The transaction could not be committed, and nothing of it took effect.", cause)
}

// errUnavailable does not say that nothing ran, since an earlier attempt's commit may have been lost.
func errUnavailable(cause error) *idem.Error {
	return idem.RetryLater(idem.ErrStoreUnavailable, "The database did not answer. The request takes effect once however often it is sent.", cause)
}

func errCommittedEarly(cause error) *idem.Error {
	return &idem.Error{Code: idem.ErrOutcomeUnknown, Err: cause,
		Detail: "The work for this key went on after its transaction had ended, so only part of it may have taken effect. Tell the service's developer."}
}

// call is one claim. Once the claim has won, the call is the [idem.Transaction] of the work.
type call[Tx any] struct {
	*scope[Tx]
	claim     idem.Claim
	policy    idem.Policy
	waitUntil time.Time
}

// try writes the claim, and sets c.scope if it wins. Otherwise it returns the record that it found, or an error,
// and leaves no transaction open.
func (c *call[Tx]) try(ctx context.Context, db *DB[Tx]) (record idem.Record, err error) {
	insert, firstTime := db.dialect.claim(&c.claim, c.policy.Retention), callTime
	joined := db.scopeOf(ctx) != nil
	if db.dialect.family == MySQL { // there the insert waits for another transaction that holds the record
		firstTime = max(time.Until(c.waitUntil), time.Second)
		if !joined {
			firstTime = min(firstTime, callTime-silenceCheckTime)
		}
	}
	s, inserted, err := db.enter(ctx, insert, firstTime, c.policy.Timeout)
	if s == nil {
		return record, err
	}
	defer func() {
		s.note(err)
		if c.scope == nil {
			s.rollback()
		}
	}()
	switch {
	case err == nil && inserted == 1:
		c.scope = s
		return record, nil
	case db.dialect.family == MySQL && errors.Is(err, context.DeadlineExceeded) && !joined:
		return record, errSilent
	case db.dialect.family == MySQL && (errors.Is(err, context.DeadlineExceeded) || kindOf(err) == sqlkit.LockTimeout):
		return record, errRival
	case err != nil && kindOf(err) != sqlkit.Duplicate:
		return record, err
	}

	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	// The engine reads a deferred result outside any transaction, where it would miss one that a joined transaction has written.
	record, expired, err := db.readCall(ctx, s.querier, c.claim.ID, db.dialect.latest, !joined)
	if expired {
		_, err = s.querier.Exec(ctx, db.dialect.deleteExpired(c.claim.ID))
		if err == nil {
			inserted, err = s.querier.Exec(ctx, insert)
		}
	}
	switch {
	case err == nil && inserted == 1:
		c.scope = s
	case err == nil && record.State == idem.Absent:
		err = errRival
	}
	return record, err
}

func (l ledger[Tx]) Get(ctx context.Context, id idem.ID) (idem.Record, error) {
	record, _, err := l.db.readCall(ctx, l.db.driver, id, "", idem.DefersLargeResults(ctx))
	return record, err
}

// smallResult selects a result unless it is large.
var smallResult = `CASE WHEN length(result) <= ` + strconv.Itoa(idem.LargeResult) + ` THEN result END`

// readCall reads a record. One that has expired is returned as absent, and expired says that its row is still there.
func (db *DB[Tx]) readCall(ctx context.Context, q sqldriver.Querier, id idem.ID, locking string, defersLarge bool) (record idem.Record, expired bool, err error) {
	var owner []byte
	var claimed, expires, now, size int64
	result := `result`
	if defersLarge {
		result = smallResult
	}
	read := db.dialect.bind(`SELECT owner, meta, `+result+`, claimed_at, expires_at, `+db.dialect.now+
		`, COALESCE(length(result), -1) FROM idem_calls WHERE id = `+db.dialect.blob+locking, db.dialect.bytes(id[:]))
	found, err := q.QueryRow(ctx, read, &owner, &record.Meta, &record.Result, &claimed, &expires, &now, &size)
	switch {
	case err != nil || !found || expires <= now:
		return idem.Record{ID: id}, err == nil && found, err
	case size < 0:
		return idem.Record{ID: id}, false, errCommittedEarly(nil)
	case defersLarge && size > idem.LargeResult:
		return idem.Record{ID: id}, false, idem.DeferResult(size)
	}
	record.ID, record.State = id, idem.Done
	copy(record.Owner[:], owner)
	record.ClaimedAt, record.ExpiresAt, record.ReadAt = time.UnixMilli(claimed), time.UnixMilli(expires), time.UnixMilli(now)
	return record, false, nil
}

// lostCommitAttempts bounds the attempts after a commit that got no reply. The next claim finds out whether that commit took effect.
const lostCommitAttempts = 3

// Commit implements [idem.Transaction].
func (c *call[Tx]) Commit(result []byte) error {
	defer c.watch.End()
	result = append([]byte{}, result...) // an empty result must not become NULL
	err := c.commit(c.db.dialect.complete(&c.claim, result, c.policy.Retention))
	if err == nil {
		return nil
	}
	switch kind := kindOf(err); {
	case errors.Is(err, errHidden) && c.db.dialect.family == SQLite:
		c.markUnknown()
		return errCommittedEarly(err)
	case errors.Is(err, errStray):
		return &idem.Error{Code: idem.ErrRolledBack, Err: err, Detail: "The work left its transaction in use, and nothing of it took effect. Tell the service's developer."}
	case errors.Is(err, idem.ErrCommitUnseen):
		return &idem.Error{Code: idem.ErrRolledBack, Err: err, Detail: "The work could not hold its lock until the commit, and nothing of it took effect. Tell the service's developer."}
	case errors.Is(err, sqldriver.ErrEnded):
		return errCommittedEarly(err)
	case c.failure() != nil:
		return errRolledBack(c.failure())
	case c.parent != nil || errors.Is(err, sqldriver.ErrNotSent) && !errors.Is(err, context.DeadlineExceeded):
		return errRolledBack(err)
	case kind == sqlkit.Duplicate || kind == sqlkit.Violation: // of a deferred constraint, which would fail again
		return &idem.Error{Code: idem.ErrRolledBack, Err: err, Detail: "The database refused to commit the transaction, and nothing of it took effect."}
	case errors.Is(err, context.DeadlineExceeded): // the caller has waited long enough
		return errUnavailable(err)
	}
	return errUnavailable(&idem.Conflict{Err: err, Attempts: lostCommitAttempts})
}

// markUnknown stores the claim without a result, so that retries get outcome-unknown. It is for work that went on
// after SQLite had ended its transaction, and whose later statements were therefore committed one by one.
func (c *call[Tx]) markUnknown() {
	if c.parent == nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, _ = c.db.driver.Exec(ctx, c.db.dialect.claim(&c.claim, c.policy.Retention)) // this caller is told in any case
	}
}

// Rollback implements [idem.Transaction].
func (c *call[Tx]) Rollback() error {
	defer c.watch.End()
	c.rollback()
	return c.failure()
}
