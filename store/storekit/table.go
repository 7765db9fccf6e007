package storekit

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/budget"
)

// Table is the rows of a store on a server. Each method is one atomic step, and follows the
// rules of [idem.Store] on contexts, slices and errors. All times are those of the server's clock.
type Table interface {
	// Insert creates a running row for the claim, but only if the id has no row at all, not even an expired one.
	// Its ClaimedAt is now, its LeaseUntil is claim.For later, and its ExpiresAt is claim.Keep after that.
	// If the id has a row, Insert returns it, as Read does.
	Insert(ctx context.Context, claim *idem.Claim) (created bool, row Row, err error)
	// Read returns the row with its ID set, and with the current time in ReadAt. To save reading the clock, it may
	// leave ReadAt zero for a missing row, and give an earlier time for a done one that has not expired.
	// It may leave out a result that is larger than [idem.LargeResult], and then sets [Row.Deferred].
	Read(ctx context.Context, id idem.ID) (Row, error)
	// ReadWhole is Read with the result, whatever its size.
	ReadWhole(ctx context.Context, id idem.ID) (Row, error)
	// Now reads the server's clock.
	Now(ctx context.Context) (time.Time, error)
	// Update applies a finish whose state is done or unknown, if the row has the finish's owner, is running or
	// unknown, and has not expired. It sets the state and the result, raises the version, and makes LeaseUntil
	// finish.Linger from now and ExpiresAt finish.Keep after that. If it cannot tell whether it did, it may report false.
	Update(ctx context.Context, finish *idem.Finish) (applied bool, err error)
	// Swap writes next in place of old, if the stored row still has old's owner and version, or is still missing.
	// A nil next deletes the row.
	Swap(ctx context.Context, old, next *Row) (swapped bool, err error)
	// Renew is that of [idem.Store], and also raises the version of each row that it changes. See [Found.Renews].
	Renew(ctx context.Context, leases []idem.Lease) (lost []idem.Lease, err error)
	// List is that of [idem.Store]. The query's limit has been checked.
	List(ctx context.Context, query idem.Query) (idem.Page, error)
}

// TableStore is an [idem.Store] on a [Table]. A new claim and a result each take one conditional write. The rare
// cases, such as takeovers and releases, are decided here and written with [Table.Swap], so that
// their logic need not be written again in each server's own language.
type TableStore struct {
	table     Table
	rewriting *budget.Gate // bounds the memory of the large rows that are being written back
}

// NewTableStore returns the store on a table. It starts nothing, so it needs no closing.
func NewTableStore(table Table) TableStore { return TableStore{table, new(budget.Gate)} }

// maxSwaps bounds the attempts of one call. It is far more than the other callers that a call can really lose to.
const maxSwaps = 50

var errContended = errors.New("the record kept changing")

// Claim implements [idem.Store].
func (s TableStore) Claim(ctx context.Context, claim idem.Claim) (idem.Record, error) {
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
			row, err = s.table.ReadWhole(ctx, claim.ID)
			if err != nil {
				return idem.Record{}, err
			}
		}
		record := row.Live()
		if !FoundIn(&record).YieldsTo(&claim) || row.hasTombstone(claim.Owner) {
			return record, nil
		}
		if !row.Exists { // it was deleted between the insert and the read
			continue
		}
		won.Meta, won.ClaimedAt, won.LeaseUntil = claim.Meta, row.ReadAt, row.ReadAt.Add(claim.For)
		won.ExpiresAt = won.LeaseUntil.Add(claim.Keep)
		old := row // so that only a takeover puts a row on the heap
		swapped, err := s.table.Swap(ctx, &old, old.successor(won))
		if err != nil || swapped {
			return won, err
		}
	}
	return idem.Record{}, errContended
}

// Get implements [idem.Store].
func (s TableStore) Get(ctx context.Context, id idem.ID) (idem.Record, error) {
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
func (s TableStore) Renew(ctx context.Context, leases []idem.Lease) ([]idem.Lease, error) {
	return s.table.Renew(ctx, leases)
}

// Finish implements [idem.Store].
func (s TableStore) Finish(ctx context.Context, finish idem.Finish) error {
	if finish.State == idem.Absent {
		return s.release(ctx, &finish)
	}
	for range maxSwaps {
		applied, err := s.table.Update(ctx, &finish)
		if err != nil || applied {
			return err
		}
		row, err := s.table.Read(ctx, finish.ID)
		if err != nil {
			return InDoubt(err)
		}
		record := row.Live()
		if takes, err := FoundIn(&record).Takes(&finish); !takes {
			return err
		}
	}
	return errContended
}

// release frees the record if the finish's owner has it, and adds a tombstone if the finish asks for one.
func (s TableStore) release(ctx context.Context, finish *idem.Finish) error {
	row, err := s.table.Read(ctx, finish.ID)
	if err != nil {
		return err
	}
	// Adding a tombstone writes the whole row back, and many claims on one large record may be withdrawn at once.
	if row.defersLiveResult() && LeavesTombstone(finish) {
		leave, err := s.rewriting.Enter(ctx, row.Deferred)
		if err != nil {
			return err
		}
		defer leave()
	}
	for try := range maxSwaps {
		if try > 0 || row.Deferred > 0 && LeavesTombstone(finish) {
			row, err = s.table.ReadWhole(ctx, finish.ID)
			if err != nil {
				return err
			}
		}
		record := row.Live()
		takes, answer := FoundIn(&record).Takes(finish)
		needsTombstone := LeavesTombstone(finish) && !row.hasTombstone(finish.Owner)
		if !takes && !needsTombstone {
			return answer
		}
		if takes {
			record.State = idem.Absent
		} else {
			row.ReadAt, err = s.table.Now(ctx) // a tombstone needs the true time, which a read need not give
			if err != nil {
				return err
			}
		}
		next := row.successor(record)
		if !row.Exists {
			next.Owner = finish.Owner
		}
		if needsTombstone {
			next.addTombstone(finish.Owner, row.ReadAt.Add(finish.Keep))
		} else if len(next.Tombstones) == 0 {
			next = nil
		}
		swapped, err := s.table.Swap(ctx, &row, next)
		if err != nil {
			return err
		}
		if swapped {
			return answer
		}
	}
	return errContended
}

// List implements [idem.Store].
func (s TableStore) List(ctx context.Context, query idem.Query) (idem.Page, error) {
	if err := CheckQuery(query); err != nil {
		return idem.Page{}, err
	}
	return s.table.List(ctx, query)
}
