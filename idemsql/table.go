package idemsql

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/idem/idem/internal/sqldriver"
)

// Table has the classic guards for one of your own tables. Each runs in the transaction that it is
// given, and finds its row by a key: [Values] for the columns of a unique index or the primary key.
// Names are quoted, so on PostgreSQL their letter case counts. Values are always bound.
type Table[Tx any] struct {
	// VersionColumn is the integer that [Table.Update] and [Table.Modify] check and raise. Default: "version".
	VersionColumn string
	// MaxAttempts bounds the tries of [Table.Modify]. Default: 10.
	MaxAttempts int

	db      *DB[Tx]
	name    string
	indexes *uniqueIndexes
}

// Values gives columns their values, of any type that the driver takes.
type Values map[string]any

// Into gives columns the pointers that they are read into.
type Into map[string]any

// ErrNotFound says that no row has the key.
var ErrNotFound = errors.New("no row has this key")

// Table takes a name such as "orders" or "shop.orders". It does not touch the database.
func (db *DB[Tx]) Table(name string) Table[Tx] {
	known, found := db.indexes.Load(name)
	if !found {
		known, _ = db.indexes.LoadOrStore(name, new(uniqueIndexes))
	}
	indexes, _ := known.(*uniqueIndexes)
	return Table[Tx]{db: db, name: name, indexes: indexes}
}

// rowRef is one row of a table, as a transaction sees it.
type rowRef struct {
	sqldriver.Querier
	dialect *dialect
	table   string
	key     Values
	columns []string // of the key, sorted
}

// find checks that the key can name only one row. Without a unique index, a guard would silently guard nothing.
func (t Table[Tx]) find(ctx context.Context, tx Tx, key Values) (row rowRef, err error) {
	row = rowRef{dialect: t.db.dialect, table: t.name, key: key, columns: appendNames(nil, key)}
	if row.Querier, err = t.db.driver.In(tx); err != nil {
		return row, err
	}
	if i := slices.IndexFunc(row.columns, func(name string) bool { return plain(key[name]) == nil }); i >= 0 {
		return row, fmt.Errorf("the key's %s is NULL, which a unique index lets any number of rows have", row.columns[i])
	} else if len(key) == 0 {
		return row, errors.New("the key has no columns")
	}
	return row, t.indexes.check(ctx, &row)
}

// wrap says where an error is from. It names no value, since those may be private.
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

// appendNames sorts, so that a driver sees the same statement each time.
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

// uniqueIndexes remembers the columns of each unique index of a table.
type uniqueIndexes struct{ known atomic.Pointer[[][]string] }

// These list each column under the name of its index, for a schema and a table. They leave out the indexes that cover only some rows.
var uniqueColumnsSQL = map[Family]string{
	PostgreSQL: `SELECT i.indexrelid::text, a.attname::text FROM pg_index i
		JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
		WHERE i.indrelid = to_regclass(concat_ws('.', quote_ident(nullif($1::text, '')), quote_ident($2::text)))
		AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL`,
	MySQL: `SELECT index_name, coalesce(column_name, '') FROM information_schema.statistics
		WHERE table_schema = coalesce(nullif(?, ''), DATABASE()) AND table_name = ? AND non_unique = 0`,
	SQLite: `WITH t AS (SELECT coalesce(nullif(?, ''), 'main') AS space, ? AS name)
		SELECT l.name, coalesce(c.name, '') FROM t, pragma_index_list(t.name, t.space) l, pragma_index_info(l.name, t.space) c WHERE l."unique" AND NOT l.partial
		UNION ALL SELECT '', c.name FROM t, pragma_table_info(t.name, t.space) c WHERE c.pk`,
}

// check asks the database only until it has seen an index that fits.
func (u *uniqueIndexes) check(ctx context.Context, row *rowRef) error {
	if known := u.known.Load(); known != nil && slices.ContainsFunc(*known, row.covers) {
		return nil
	}
	schema, table := splitName(row.table)
	columnsOf := map[string][]string{}
	err := row.Query(ctx, sqldriver.Statement{SQL: uniqueColumnsSQL[row.dialect.family], Args: []any{schema, table}}, func(scan func(...any) error) error {
		var index, column string
		err := scan(&index, &column)
		columnsOf[index] = append(columnsOf[index], column)
		return err
	})
	if err != nil {
		return fmt.Errorf("read its indexes: %w", err)
	}
	known := slices.Collect(maps.Values(columnsOf))
	if u.known.Store(&known); !slices.ContainsFunc(known, row.covers) {
		return fmt.Errorf("it does not exist, or has no unique index on (%s): create one, on plain columns and for all rows", strings.Join(row.columns, ", "))
	}
	return nil
}

func (r *rowRef) covers(index []string) bool {
	return !slices.ContainsFunc(index, func(column string) bool {
		return !slices.ContainsFunc(r.columns, func(name string) bool { return r.dialect.sameColumn(name, column) })
	})
}

func splitName(name string) (schema, table string) {
	if schema, table, qualified := strings.Cut(name, "."); qualified {
		return schema, table
	}
	return "", name
}
