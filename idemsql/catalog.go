package idemsql

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/idem/idem/idemsql/sqldriver"
)

// catalog remembers what the database has said about one table. All the [Table] values of one name share it.
type catalog struct {
	indexes atomic.Pointer[[][]string] // the columns of each unique index
	columns atomic.Pointer[columnList]
}

// uniqueColumnsSQL lists each column of each unique index under the index's name, given a schema and a table.
// It leaves out the indexes that cover only some rows.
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

// columnsSQL lists the name and the type of each column, given a schema and a table. It leaves out
// the columns that the database computes.
var columnsSQL = map[Family]string{
	PostgreSQL: `SELECT a.attname::text, format_type(coalesce(nullif(t.typbasetype, 0), t.oid), greatest(a.atttypmod, t.typtypmod))
		FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
		WHERE a.attrelid = to_regclass(concat_ws('.', quote_ident(nullif($1::text, '')), quote_ident($2::text)))
		AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = '' AND a.attidentity <> 'a'`,
	MySQL: `SELECT column_name, column_type FROM information_schema.columns
		WHERE table_schema = coalesce(nullif(?, ''), DATABASE()) AND table_name = ? AND coalesce(generation_expression, '') = ''`,
	SQLite: `WITH t AS (SELECT coalesce(nullif(?, ''), 'main') AS space, ? AS name)
		SELECT c.name, c.type FROM t, pragma_table_info(t.name, t.space) c`,
}

// askCatalog runs one of the queries above for the row's table, and calls each with the two texts of every result.
func (r *rowRef) askCatalog(ctx context.Context, query map[Family]string, each func(first, second string)) error {
	schema, table := splitName(r.table)
	statement := sqldriver.Statement{SQL: query[r.dialect.family], Args: []any{schema, table}}
	return r.Query(ctx, statement, func(scan func(...any) error) error {
		var first, second string
		err := scan(&first, &second)
		each(first, second)
		return err
	})
}

// checkUnique fails unless the columns of the row's key cover a unique index. It asks the
// database only until it has seen such an index.
func (c *catalog) checkUnique(ctx context.Context, row *rowRef) error {
	if known := c.indexes.Load(); known != nil && slices.ContainsFunc(*known, row.covers) {
		return nil
	}
	columnsOf := map[string][]string{}
	err := row.askCatalog(ctx, uniqueColumnsSQL, func(index, column string) {
		columnsOf[index] = append(columnsOf[index], column)
	})
	if err != nil {
		return fmt.Errorf("read its indexes: %w", err)
	}
	indexes := slices.Collect(maps.Values(columnsOf))
	c.indexes.Store(&indexes)
	if !slices.ContainsFunc(indexes, row.covers) {
		return fmt.Errorf("it does not exist, or has no unique index on (%s): create one, on plain columns and for all rows", strings.Join(row.columns, ", "))
	}
	return nil
}

// covers reports whether the row's key has a value for every column of an index.
func (r *rowRef) covers(index []string) bool {
	for _, column := range index {
		if !r.dialect.hasColumn(r.columns, column) {
			return false
		}
	}
	return true
}

// identifiesRows reports whether the column is part of a unique index. It may be called after checkUnique.
func (c *catalog) identifiesRows(d *dialect, column string) bool {
	return slices.ContainsFunc(*c.indexes.Load(), func(index []string) bool { return d.hasColumn(index, column) })
}

// column is a column of a table, with its name as the database spells it and its type in lower case.
type column struct{ name, typeName string }

var wholeNumberType = regexp.MustCompile(`^((unsigned )?(tiny|small|medium|big)? ?int(eger|\d)?\b.*|(numeric|decimal)(\(\d+(, ?0)?\))?( unsigned)?)$`)

func (c column) holdsWholeNumbers() bool { return wholeNumberType.MatchString(c.typeName) }

// columnList is the columns of a table at one time.
type columnList struct {
	columns []column
	readAt  time.Time
}

// columnsMaxAge bounds the time until a running process notices that a migration has added a column.
const columnsMaxAge = time.Second

// readColumns returns the columns of the row's table.
func (c *catalog) readColumns(ctx context.Context, row *rowRef) (*columnList, error) {
	if known := c.columns.Load(); known != nil && time.Since(known.readAt) < columnsMaxAge {
		return known, nil
	}
	list := &columnList{readAt: time.Now()}
	err := row.askCatalog(ctx, columnsSQL, func(name, typeName string) {
		list.columns = append(list.columns, column{name, strings.ToLower(typeName)})
	})
	if err != nil {
		return nil, fmt.Errorf("read its columns: %w", err)
	}
	c.columns.Store(list)
	return list, nil
}

// expectColumn drops the remembered columns if they lack one that a statement is about to use.
func (c *catalog) expectColumn(d *dialect, name string) {
	if known := c.columns.Load(); known != nil {
		if _, found := known.find(d, name); !found {
			c.columns.Store(nil)
		}
	}
}

// find returns the column of that name. One that is not listed comes back with the given name and no type.
func (l *columnList) find(d *dialect, name string) (_ column, found bool) {
	for _, c := range l.columns {
		if d.sameColumn(c.name, name) {
			return c, true
		}
	}
	return column{name: name}, false
}

func (d *dialect) sameColumn(a, b string) bool {
	return a == b || d.family != PostgreSQL && strings.EqualFold(a, b)
}

func (d *dialect) hasColumn(columns []string, name string) bool {
	return slices.ContainsFunc(columns, func(column string) bool { return d.sameColumn(column, name) })
}
