package sqlkit

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

// errOvertaken is for a write in a batch whose fate cannot be told. The server reports only how many rows the
// batch changed, and a takeover may since have replaced what this write stored.
var errOvertaken = errors.New("the record has another owner, who may have come after this write")

type insertion struct {
	idem.Claim
	created bool
	// repeated says that the row is this claim's own, from an earlier copy.
	repeated bool
	row      storekit.Row
	err      error
}

// insertAll inserts a batch of claims, and reads the rows of those that lose. If such a row is deleted before it
// is read, its insertion gets neither a row nor an error, and the caller tries again.
func (t *Table) insertAll(ctx context.Context, ops []*insertion) {
	slices.SortFunc(ops, func(a, b *insertion) int { return bytes.Compare(a.ID[:], b.ID[:]) })
	claims, ids := make([]*idem.Claim, 0, len(ops)), make([]idem.ID, 0, len(ops))
	for i, op := range ops {
		if i == 0 || op.ID != ops[i-1].ID { // the others of an id will read who won
			claims, ids = append(claims, &op.Claim), append(ids, op.ID)
		}
	}
	sent := time.Now()
	created, err := t.exec(ctx, t.db, t.dialect.Insert(claims))
	if t.splits(err, len(ops)) {
		for alone := range slices.Chunk(ops, 1) {
			t.insertAll(ctx, alone)
		}
		return
	}
	if err != nil || created == int64(len(ops)) {
		for _, op := range ops {
			op.created, op.err = err == nil, err
		}
		return
	}
	rows, err := t.readDeferring(ctx, ids)
	var again []*insertion
	for _, op := range ops {
		op.row, op.err = rows[op.ID], storekit.InDoubt(err)
		op.repeated = err == nil && created == 0 && op.row.Owner == op.Owner && op.row.State == idem.Running
		// The server rounds its clock down, so a lease can end a millisecond early.
		if err == nil && created > 0 && op.row.Owner != op.Owner && time.Since(sent)+time.Millisecond >= op.For {
			op.err = errOvertaken
		} else if err == nil && !op.row.Exists {
			again = append(again, op)
		}
	}
	// One duplicate can fail the whole statement, so the rest go again without it.
	if len(again) > 0 && len(again) < len(ops) {
		t.insertAll(ctx, again)
	}
}

// splits reports whether the items of a failed batch should be tried one by one, so that a bad one fails alone.
func (t *Table) splits(err error, items int) bool {
	return err != nil && items > 1 && t.dialect.Judge(err).Refused
}

type update struct {
	Target
	Change
	applied bool
	err     error
}

func (t *Table) updateAll(ctx context.Context, ops []*update) { t.updateOn(ctx, t.db, ops) }

// updateOn sends a statement for each kind of change, of which there is usually one.
func (t *Table) updateOn(ctx context.Context, db DB, ops []*update) {
	slices.SortFunc(ops, func(a, b *update) int { return bytes.Compare(a.ID[:], b.ID[:]) })
	for len(ops) > 0 {
		var later []*update
		alike, targets := make([]*update, 0, len(ops)), make([]*Target, 0, len(ops))
		for _, op := range ops {
			if op.Change != ops[0].Change || len(alike) > 0 && alike[len(alike)-1].ID == op.ID {
				later = append(later, op)
			} else {
				alike, targets = append(alike, op), append(targets, &op.Target)
			}
		}
		changed, err := t.exec(ctx, db, t.dialect.Update(ops[0].Change, targets))
		for i, op := range alike {
			switch {
			case t.splits(err, len(alike)):
				t.updateOn(ctx, db, alike[i:i+1])
			case op.State == idem.Unknown && 0 < changed && changed < int64(len(alike)):
				// Some of the rows were changed. Reading would not show which, because an unknown record can be taken over at once.
				t.updateOn(ctx, db, alike[i:i+1])
				if !op.applied {
					op.err = errOvertaken
				}
			default:
				op.applied, op.err = changed == int64(len(alike)), err
			}
		}
		ops = later
	}
}

// Renew implements [storekit.Table]. The server reports only how many rows a batch changed.
// If that is too few, Renew reads the rows to find out which leases were lost.
func (t *Table) Renew(ctx context.Context, leases []idem.Lease) (lost []idem.Lease, err error) {
	for some := range slices.Chunk(leases, maxBatch) {
		ops := make([]*update, len(some))
		for i, lease := range some {
			ops[i] = &update{Target: Target{ID: lease.ID, Owner: lease.Owner}, Change: Change{idem.Running, lease.For, lease.Keep}}
		}
		t.updateOn(ctx, t.renewals, slices.Clone(ops))
		var inDoubt []idem.ID
		for _, op := range ops {
			if op.err != nil {
				return nil, t.fail(storekit.InDoubt(op.err))
			} else if !op.applied {
				inDoubt = append(inDoubt, op.ID)
			}
		}
		rows, err := t.read(ctx, t.renewals, inDoubt, noResult)
		if err != nil {
			return nil, t.fail(storekit.InDoubt(err))
		}
		for i, op := range ops {
			if row := rows[op.ID]; !op.applied && !storekit.FoundIn(&row.Record).Renews(op.Owner) {
				lost = append(lost, some[i])
			}
		}
	}
	return lost, nil
}
