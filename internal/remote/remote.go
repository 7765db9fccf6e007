// Package remote makes an [idem.Store] of a table on a server. The usual calls
// are one conditional write each. All the rare ones, such as takeovers and
// releases, are decided here and written with a compare-and-swap, so that no
// server needs their logic in its own language.
package remote

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/budget"
	"github.com/idem/idem/internal/rules"
)

// Table is a server's rows. Its methods follow the rules of [idem.Store] on contexts, slices and errors.
type Table interface {
	// Insert creates the claim's row if the id has none at all. Otherwise it returns the row, as Read does.
	Insert(ctx context.Context, claim *idem.Claim) (created bool, row Row, err error)
	// Read may leave ReadAt zero for a missing row, and earlier than it is for a done one.
	// It defers a result over [idem.LargeResult], so that a batch of reads stays small.
	Read(ctx context.Context, id idem.ID) (Row, error)
	// ReadWhole is Read with the result, whatever its size.
	ReadWhole(ctx context.Context, id idem.ID) (Row, error)
	// Now reads the server's clock.
	Now(ctx context.Context) (time.Time, error)
	// Update applies a finish as done or unknown, if the row is the owner's,
	// unfinished and not expired. It may report false although it did.
	Update(ctx context.Context, finish *idem.Finish) (applied bool, err error)
	// Swap replaces old, if the id's row is still that one or still missing. A nil next deletes it.
	Swap(ctx context.Context, old, next *Row) (swapped bool, err error)

	Renew(ctx context.Context, leases []idem.Lease) (lost []idem.Lease, err error)
	List(ctx context.Context, query idem.Query) (idem.Page, error)
}

// Store implements [idem.Store].
type Store struct {
	table     Table
	rewriting *budget.Gate
}

// New returns the store on a table.
func New(table Table) Store { return Store{table, new(budget.Gate)} }

// maxSwaps is far more than the rivals that one call can really lose to.
const maxSwaps = 50

var errContended = errors.New("the record kept changing")

// Claim implements [idem.Store].
func (s Store) Claim(ctx context.Context, claim idem.Claim) (idem.Record, error) {
	won := idem.Record{ID: claim.ID, State: idem.Running, Owner: claim.Owner}
	for range maxSwaps {
		created, row, err := s.table.Insert(ctx, &claim)
		if err != nil || created {
			return won, err
		}
		if row.defersLiveResult() {
			if idem.DefersLargeResults(ctx) {
				return idem.Record{}, idem.DeferResult(row.Deferred)
			}
			if row, err = s.table.ReadWhole(ctx, claim.ID); err != nil {
				return idem.Record{}, err
			}
		}
		record := row.Live()
		if !rules.Of(&record).YieldsTo(&claim) || row.bars(claim.Owner) {
			return record, nil
		}
		if !row.Exists { // it went before it could be read
			continue
		}
		won.Meta, won.ClaimedAt, won.LeaseUntil = claim.Meta, row.ReadAt, row.ReadAt.Add(claim.For)
		won.ExpiresAt = won.LeaseUntil.Add(claim.Keep)
		old := row // so that only a takeover puts a row on the heap
		if swapped, err := s.table.Swap(ctx, &old, old.successor(won)); err != nil || swapped {
			return won, err
		}
	}
	return idem.Record{}, errContended
}

// Get implements [idem.Store].
func (s Store) Get(ctx context.Context, id idem.ID) (idem.Record, error) {
	if !idem.DefersLargeResults(ctx) {
		row, err := s.table.ReadWhole(ctx, id)
		return row.Live(), err
	}
	row, err := s.table.Read(ctx, id)
	if row.defersLiveResult() {
		return idem.Record{}, idem.DeferResult(row.Deferred)
	}
	return row.Live(), err
}

// Renew implements [idem.Store].
func (s Store) Renew(ctx context.Context, leases []idem.Lease) ([]idem.Lease, error) {
	return s.table.Renew(ctx, leases)
}

// Finish implements [idem.Store].
func (s Store) Finish(ctx context.Context, finish idem.Finish) error {
	if finish.State == idem.Absent {
		return s.release(ctx, &finish)
	}
	for range maxSwaps {
		if applied, err := s.table.Update(ctx, &finish); err != nil || applied {
			return err
		}
		row, err := s.table.Read(ctx, finish.ID)
		if err != nil {
			return rules.InDoubt(err)
		}
		record := row.Live()
		if takes, err := rules.Of(&record).Takes(&finish); !takes {
			return err
		}
	}
	return errContended
}

func (s Store) release(ctx context.Context, finish *idem.Finish) error {
	row, err := s.table.Read(ctx, finish.ID)
	if err != nil {
		return err
	}
	// A bar is written with the whole row. Many claims on one large record may be taken back at once.
	if row.defersLiveResult() && rules.Bars(finish) {
		leave, err := s.rewriting.Enter(ctx, row.Deferred)
		if err != nil {
			return err
		}
		defer leave()
	}
	for try := range maxSwaps {
		if try > 0 || row.Deferred > 0 && rules.Bars(finish) {
			if row, err = s.table.ReadWhole(ctx, finish.ID); err != nil {
				return err
			}
		}
		record := row.Live()
		takes, answer := rules.Of(&record).Takes(finish)
		bar := rules.Bars(finish) && !row.bars(finish.Owner)
		if !takes && !bar {
			return answer
		}
		if takes {
			record.State = idem.Absent
		} else if row.ReadAt, err = s.table.Now(ctx); err != nil { // for the bar
			return err
		}
		next := row.successor(record)
		if !row.Exists {
			next.Owner = finish.Owner
		}
		if bar {
			next.bar(finish.Owner, row.ReadAt.Add(finish.Keep))
		} else if len(next.Bars) == 0 {
			next = nil
		}
		if swapped, err := s.table.Swap(ctx, &row, next); err != nil {
			return err
		} else if swapped {
			return answer
		}
	}
	return errContended
}

// List implements [idem.Store].
func (s Store) List(ctx context.Context, query idem.Query) (idem.Page, error) {
	if err := rules.CheckQuery(query); err != nil {
		return idem.Page{}, err
	}
	return s.table.List(ctx, query)
}
