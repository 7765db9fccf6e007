package idemsql

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/idem/idem/idemsql/sqldriver"
)

// Table has the classic guards for one of your own tables. Each guard runs in the transaction that you give it.
// It finds its row by a key, which has [Values] for the columns of the primary key or of a unique index.
//
// Names are quoted, so on PostgreSQL their letter case counts. Values are always bound.
type Table[Tx any] struct {
	// VersionColumn is the integer that [Table.Update] and [Table.Modify] check, and that they and
	// [Machine.Move] raise. Set it before you call [Table.Machine].
	//
	// Default: "version". Move raises that column only if the table has it, it holds whole numbers, and it is in no
	// unique index. If such a column means something else in your table, set [NoVersion].
	VersionColumn string
	// MaxAttempts bounds the tries of [Table.Modify]. Default: 10.
	MaxAttempts int

	db      *DB[Tx]
	name    string
	catalog *catalog
}

// Values gives columns their values, of any type that the driver takes.
type Values map[string]any

// Into gives columns the pointers that they are read into.
type Into map[string]any

// ErrNotFound says that no row has the key.
var ErrNotFound = errors.New("no row has this key")

// Table takes a name such as "orders" or "shop.orders". It does not touch the database.
func (db *DB[Tx]) Table(name string) Table[Tx] {
	known, found := db.catalogs.Load(name)
	if !found {
		known, _ = db.catalogs.LoadOrStore(name, new(catalog))
	}
	shared, _ := known.(*catalog)
	return Table[Tx]{db: db, name: name, catalog: shared}
}

// rowRef is one row of a table, as a transaction sees it.
type rowRef struct {
	sqldriver.Querier
	dialect *dialect
	table   string
	key     Values
	columns []string // of the key, sorted
}

// find returns a reference to the row with this key, without reading it. It fails unless the key can match
// only one row, because without a unique index a guard would silently guard nothing.
func (t Table[Tx]) find(ctx context.Context, tx Tx, key Values) (row rowRef, err error) {
	row = rowRef{dialect: t.db.dialect, table: t.name, key: key, columns: appendNames(nil, key)}
	row.Querier, err = t.db.driver.In(tx)
	if err != nil {
		return row, err
	}
	if i := slices.IndexFunc(row.columns, func(name string) bool { return plain(key[name]) == nil }); i >= 0 {
		return row, fmt.Errorf("the key's %s is NULL, which a unique index lets any number of rows have", row.columns[i])
	}
	if len(key) == 0 {
		return row, errors.New("the key has no columns")
	}
	return row, t.catalog.checkUnique(ctx, &row)
}

// wrap adds the table's name to an error. It adds no value, because values may be private.
func (t Table[Tx]) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("idemsql: table %s: %w", t.name, err)
}

// plain returns a value without its pointer, named type or Valuer, where it has such a form.
func plain(value any) any {
	if converted, err := driver.DefaultParameterConverter.ConvertValue(value); err == nil {
		return converted
	}
	return value
}

// appendNames adds the names of the columns in sorted order, so that a driver sees the same statement each time.
func appendNames(names []string, columns map[string]any) []string {
	for name := range columns {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

// read fills into, and reports whether the row is there.
func (r *rowRef) read(ctx context.Context, into Into, locking string) (found bool, err error) {
	b := r.build("SELECT ")
	pointers := b.selection(into)
	return b.text(" FROM ").table().where().text(locking).scan(ctx, pointers)
}

// readExisting is read, with [ErrNotFound] for a row that is not there.
func (r *rowRef) readExisting(ctx context.Context, into Into, locking string) error {
	found, err := r.read(ctx, into, locking)
	if err == nil && !found {
		return ErrNotFound
	}
	return err
}

func splitName(name string) (schema, table string) {
	if schema, table, qualified := strings.Cut(name, "."); qualified {
		return schema, table
	}
	return "", name
}
