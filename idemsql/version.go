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

// NoVersion is the [Table.VersionColumn] of a table whose rows have no version.
const NoVersion = "-"

func (t Table[Tx]) versionColumn() string { return cmp.Or(t.VersionColumn, "version") }

// versionAmong returns the table's version column, if it has one. A column that is only called "version"
// may be something else, such as the text "2.1", or the part of a key that tells two editions apart.
func (t Table[Tx]) versionAmong(columns *columnList) (name string, has bool) {
	name = t.versionColumn()
	if t.VersionColumn != "" {
		return name, name != NoVersion
	}
	column, found := columns.find(t.db.dialect, name)
	counts := column.holdsWholeNumbers() || column.typeName == "" // SQLite needs no type
	return name, found && counts && !t.catalog.identifiesRows(t.db.dialect, name)
}

// findVersioned is find for the guards that need a version column.
func (t Table[Tx]) findVersioned(ctx context.Context, tx Tx, key Values) (rowRef, error) {
	if t.VersionColumn == NoVersion {
		return rowRef{}, errors.New("its VersionColumn is NoVersion, so there is no version to check")
	}
	t.catalog.expectColumn(t.db.dialect, t.versionColumn())
	return t.find(ctx, tx, key)
}

// Update sets columns and adds one to the version, if the row still has the version that the caller
// saw. Otherwise it returns a [*VersionError] or [ErrNotFound], and the transaction is still usable.
func (t Table[Tx]) Update(ctx context.Context, tx Tx, key Values, version int64, set Values) error {
	row, err := t.findVersioned(ctx, tx, key)
	if err == nil {
		err = row.updateVersion(ctx, t.versionColumn(), version, set)
	}
	return t.wrap(err)
}

func (r *rowRef) updateVersion(ctx context.Context, column string, version int64, set Values) error {
	changed, err := r.update(set).raise(set, column).where().text(" AND ").name(column).text(" = ").value(version).exec(ctx)
	if err != nil || changed > 0 {
		return err
	}
	stale := &VersionError{Expected: version}
	err = r.readExisting(ctx, Into{column: &stale.Found}, r.dialect.latest)
	if err != nil {
		return err
	}
	return stale
}

// Modify reads the row into into, calls change for the columns to set, and writes them as [Table.Update] does.
// If the row has changed in between, Modify starts again, up to MaxAttempts times in all, so change should
// only compute. An error of change is returned as it is. If change sets nothing, nothing is written.
func (t Table[Tx]) Modify(ctx context.Context, tx Tx, key Values, into Into, change func() (Values, error)) error {
	row, err := t.findVersioned(ctx, tx, key)
	if err != nil {
		return t.wrap(err)
	}
	column, wanted := t.versionColumn(), make(Into, len(into)+1)
	maps.Copy(wanted, into)
	if _, asked := wanted[column]; !asked {
		wanted[column] = new(int64)
	}
	version, ok := wanted[column].(*int64)
	if !ok {
		return t.wrap(fmt.Errorf("the column %s can be read only into an *int64", column))
	}
	for attempt, locking := 1, ""; ; attempt++ {
		if err := row.readExisting(ctx, wanted, locking); err != nil {
			return t.wrap(err)
		}
		seen := *version
		set, err := change()
		if err != nil || len(set) == 0 {
			return err
		}
		err = row.updateVersion(ctx, column, seen, set)
		if _, stale := errors.AsType[*VersionError](err); !stale || attempt >= cmp.Or(t.MaxAttempts, 10) {
			return t.wrap(err)
		}
		locking = row.dialect.latest // or MySQL would show the same snapshot again
	}
}
