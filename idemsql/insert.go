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

// InsertOrGet inserts a row of key and values, unless one with that key exists, and reports which
// happened. Either way it reads the row into into, which may be nil: compare that with what you meant
// to insert. It waits for a rival that has not committed. Neither an existing row nor
// [ErrOtherIndex] spoils the transaction.
func (t Table[Tx]) InsertOrGet(ctx context.Context, tx Tx, key, values Values, into Into) (created bool, err error) {
	row, err := t.find(ctx, tx, key)
	if err != nil {
		return false, t.wrap(err)
	}
	// A second try tells a row that was deleted in between from a clash on another index.
	for range 3 {
		created, err := row.insert(ctx, values, into)
		clash := err
		if created || err != nil && (row.dialect.family != MySQL || kindOf(err) != sqlkit.Duplicate) {
			return created && err == nil, t.wrap(err)
		}
		if found, err := row.read(ctx, into, row.dialect.latest); found || err != nil {
			return false, t.wrap(err)
		} else if clash != nil { // which has locked the row that it met
			return false, t.wrap(fmt.Errorf("%w: %w", ErrOtherIndex, clash))
		}
	}
	return false, t.wrap(ErrOtherIndex)
}

// insert names no index to ON CONFLICT: a repeat that races the first could then fail on any of the others.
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
		if _, err = b.exec(ctx); err != nil || len(into) == 0 {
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
