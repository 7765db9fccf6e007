package idemsql

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/idem/idem/idemsql/sqldriver"
)

// builder writes a statement about one row. Whatever comes from the user must go through the method name, which
// quotes it, or value, which binds it. The method text is only for idem's own SQL.
type builder struct {
	row  *rowRef
	sql  []byte
	args []any
	err  error
}

var builders = sync.Pool{New: func() any { return new(builder) }}

// build starts a statement, which exec or scan must end.
func (r *rowRef) build(start string) *builder {
	b, _ := builders.Get().(*builder)
	b.row = r
	return b.text(start)
}

func (b *builder) release() {
	clear(b.args)
	*b = builder{sql: b.sql[:0], args: b.args[:0]}
	builders.Put(b)
}

func (b *builder) text(sql string) *builder {
	b.sql = append(b.sql, sql...)
	return b
}

func (b *builder) name(name string) *builder {
	if name == "" || strings.IndexByte(name, 0) >= 0 {
		b.err = fmt.Errorf("%q is not the name of a table or a column", name)
	}
	quote := b.row.dialect.quote
	return b.text(quote).text(strings.ReplaceAll(name, quote, quote+quote)).text(quote)
}

func (b *builder) value(value any) *builder {
	b.args = append(b.args, value)
	if b.row.dialect.family != PostgreSQL {
		return b.text("?")
	}
	b.sql = strconv.AppendInt(append(b.sql, '$'), int64(len(b.args)), 10)
	return b
}

func (b *builder) table() *builder {
	schema, table := splitName(b.row.table)
	if schema != "" {
		b.name(schema).text(".")
	}
	return b.name(table)
}

// list calls write for each item, with the separator between them.
func (b *builder) list(items []string, separator string, write func(item string)) *builder {
	for i, item := range items {
		if i > 0 {
			b.text(separator)
		}
		write(item)
	}
	return b
}

func (b *builder) where() *builder {
	return b.text(" WHERE ").list(b.row.columns, " AND ", func(name string) { b.name(name).text(" = ").value(b.row.keyValue(name)) })
}

// keyValue returns the value to bind for a column of the key. MySQL gets a number as text. Given a number,
// it would compare a text column as numbers, and the key 7 would match both "7" and "007".
func (r *rowRef) keyValue(column string) any {
	if r.dialect.family == MySQL {
		switch value := plain(r.key[column]).(type) {
		case int64, uint64, float64:
			return fmt.Sprint(value)
		}
	}
	return r.key[column]
}

// selection writes the columns to read, and returns their pointers in that order.
func (b *builder) selection(into Into) []any {
	if len(into) == 0 {
		b.text("1")
		return []any{new(int64)}
	}
	pointers := make([]any, 0, len(into))
	b.list(appendNames(make([]string, 0, 8), into), ", ", func(name string) {
		pointers = append(pointers, into[name])
		b.name(name)
	})
	return pointers
}

// update starts an UPDATE with the caller's assignments. The guard's own must follow.
func (r *rowRef) update(set Values) *builder {
	b := r.build("UPDATE ").table().text(" SET ")
	for _, name := range appendNames(make([]string, 0, 8), set) {
		b.name(name).text(" = ").value(set[name]).text(", ")
	}
	return b
}

// assign starts the assignment to a column that the guard keeps to itself, and so must not be among the caller's.
func (b *builder) assign(set Values, guarded string) *builder {
	for name := range set {
		if b.row.dialect.sameColumn(name, guarded) {
			b.err = fmt.Errorf("the column %s is the guard's to set", guarded)
		}
	}
	return b.name(guarded).text(" = ")
}

// raise adds one to the version column.
func (b *builder) raise(set Values, version string) *builder {
	return b.assign(set, version).name(version).text(" + 1")
}

func (b *builder) exec(ctx context.Context) (changed int64, err error) {
	defer b.release()
	if b.err != nil {
		return 0, b.err
	}
	return b.row.Exec(ctx, sqldriver.Statement{SQL: string(b.sql), Args: b.args})
}

func (b *builder) scan(ctx context.Context, pointers []any) (found bool, err error) {
	defer b.release()
	if b.err != nil {
		return false, b.err
	}
	return b.row.QueryRow(ctx, sqldriver.Statement{SQL: string(b.sql), Args: b.args}, pointers...)
}
