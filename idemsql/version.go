package idemsql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
)

// VersionError says that a row has changed since it was read.
type VersionError struct{ Expected, Found int64 }

func (e *VersionError) Error() string {
	return fmt.Sprintf("the row has version %d, and not %d", e.Found, e.Expected)
}

func (t Table[Tx]) versionColumn() string { return cmp.Or(t.VersionColumn, "version") }

// Update sets columns and adds one to the version, if the row still has the version that the caller
// saw. Otherwise it returns a [*VersionError] or [ErrNotFound], and the transaction is still usable.
func (t Table[Tx]) Update(ctx context.Context, tx Tx, key Values, version int64, set Values) error {
	row, err := t.find(ctx, tx, key)
	if err == nil {
		err = row.updateVersion(ctx, t.versionColumn(), version, set)
	}
	return t.wrap(err)
}

func (r *rowRef) updateVersion(ctx context.Context, column string, version int64, set Values) error {
	changed, err := r.update(set, column).name(column).text(" + 1").where().text(" AND ").name(column).text(" = ").value(version).exec(ctx)
	if err != nil || changed > 0 {
		return err
	}
	conflict := &VersionError{Expected: version}
	if found, err := r.read(ctx, Into{column: &conflict.Found}, r.dialect.latest); err != nil || !found {
		return cmp.Or(err, ErrNotFound)
	}
	return conflict
}

// Modify reads the row into into, asks change what to set, and does as [Table.Update]. If the row has
// changed meanwhile it starts again, up to MaxAttempts times in all. So change should only compute. Its
// error is returned as it is, and if it sets nothing, nothing is written.
func (t Table[Tx]) Modify(ctx context.Context, tx Tx, key Values, into Into, change func() (Values, error)) error {
	row, err := t.find(ctx, tx, key)
	if err != nil {
		return t.wrap(err)
	}
	column, wanted := t.versionColumn(), make(Into, len(into)+1)
	maps.Copy(wanted, into)
	version, given := into[column].(*int64)
	if _, asked := into[column]; asked && !given {
		return t.wrap(fmt.Errorf("the column %s can be read only into an *int64", column))
	} else if !given {
		version = new(int64)
		wanted[column] = version
	}
	for attempt, locking := 1, ""; ; attempt++ {
		if found, err := row.read(ctx, wanted, locking); err != nil || !found {
			return t.wrap(cmp.Or(err, ErrNotFound))
		}
		seen := *version
		set, err := change()
		if err != nil || len(set) == 0 {
			return err
		}
		err = row.updateVersion(ctx, column, seen, set)
		if _, lost := errors.AsType[*VersionError](err); !lost || attempt >= cmp.Or(t.MaxAttempts, 10) {
			return t.wrap(err)
		}
		locking = row.dialect.latest // or MySQL would show the same snapshot again
	}
}
