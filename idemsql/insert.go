package idemsql

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/idem/idem/internal/sqlkit"
)

// ErrOtherIndex says that a new row clashes with a different one, on another unique index than its key's.
var ErrOtherIndex = errors.New("the row clashes with a different one, on another unique index")

// InsertOrGet inserts a row with the key and the values, unless a row with that key exists, and reports whether it did.
// Either way it reads the row into into, which may be nil. Compare what it has read with what you meant to insert.
//
// If another transaction has inserted the key and not yet committed, InsertOrGet waits for it. The
// transaction is still usable after finding an existing row, and after [ErrOtherIndex].
func (t Table[Tx]) InsertOrGet(ctx context.Context, tx Tx, key, values Values, into Into) (created bool, err error) {
	row, err := t.find(ctx, tx, key)
	if err != nil {
		return false, t.wrap(err)
	}
	// If the insert does nothing and the read finds nothing, either the row was deleted in between or
	// the new row clashes on another index. Trying again tells the two apart.
	for range 3 {
		created, err := row.insert(ctx, values, into)
		clash := err
		if created || err != nil && (row.dialect.family != MySQL || kindOf(err) != sqlkit.Duplicate) {
			return created && err == nil, t.wrap(err)
		}
		found, err := row.read(ctx, into, row.dialect.latest)
		if found || err != nil {
			return false, t.wrap(err)
		}
		if clash != nil { // MySQL's insert has locked the row that it met, so that row cannot have been deleted
			return false, t.wrap(fmt.Errorf("%w: %w", ErrOtherIndex, clash))
		}
	}
	return false, t.wrap(ErrOtherIndex)
}

// insert reports false if the row clashes with another. Its ON CONFLICT names no index, because
// a repeat that races the first insert could otherwise fail on any of the other unique indexes.
func (r *rowRef) insert(ctx context.Context, values Values, into Into) (created bool, err error) {
	names := appendNames(make([]string, 0, 16), values)
	if i := slices.IndexFunc(names, func(name string) bool { return r.key[name] != nil }); i >= 0 {
		return false, fmt.Errorf("the column %s is in both the key and the values", names[i])
	}
	b := r.build("INSERT INTO ").table().text(" (")
	names = append(names, r.columns...)
	b.list(names, ", ", func(name string) { b.name(name) }).text(") VALUES (").list(names, ", ", func(name string) {
		if value, isKey := r.key[name]; isKey {
			b.value(value)
		} else {
			b.value(values[name])
		}
	}).text(")")

	switch {
	case r.dialect.family == MySQL:
		_, err = b.exec(ctx)
		if err != nil || len(into) == 0 {
			return err == nil, err
		}
		found, err := r.read(ctx, into, "")
		if err == nil && !found {
			err = errors.New("the new row does not have the key that was given: is a value too long for its column?")
		}
		return true, err
	case len(into) == 0:
		inserted, err := b.text(" ON CONFLICT DO NOTHING").exec(ctx)
		return inserted == 1, err
	}
	pointers := b.text(" ON CONFLICT DO NOTHING RETURNING ").selection(into)
	return b.scan(ctx, pointers)
}
