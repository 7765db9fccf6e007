package idemsql

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem/wire"
)

// spelling is one way to write a row's key: the text of each column's value, under the column's name.
// A database may find one row by several spellings, such as a UUID in capitals and in small letters.
type spelling map[string]string

// appendTo adds the columns in order of name, each with its value. It is part of the stored format.
func (s spelling) appendTo(dst []byte) []byte {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		dst = wire.Append(wire.Append(dst, name), s[name])
	}
	return dst
}

// textOf gives the same text for values that differ only in their Go type, such as 7 and "7".
// It is part of the stored format.
func textOf(value any) string {
	switch value := plain(value).(type) {
	case []byte:
		return string(value)
	case time.Time:
		return value.UTC().Format(time.RFC3339Nano)
	default:
		return fmt.Sprint(value)
	}
}

// givenSpelling returns the key as the caller wrote it.
func (r *rowRef) givenSpelling() spelling {
	given := make(spelling, len(r.key))
	for name, value := range r.key {
		given[name] = textOf(value)
	}
	return given
}

// storedSpelling returns the key as the row itself has it, which is the same whichever spelling found the row.
// If the row does not exist, the values are those that the caller gave.
func (r *rowRef) storedSpelling(ctx context.Context, columns *columnList, locking string) (spelling, error) {
	stored := make(spelling, len(r.key))
	var toRead []column
	for _, name := range r.columns {
		column, _ := columns.find(r.dialect, name)
		stored[column.name] = textOf(r.key[name])
		if _, isNumber := plain(r.key[name]).(int64); !isNumber || !column.holdsWholeNumbers() {
			toRead = append(toRead, column)
		}
	}
	if len(toRead) == 0 { // a whole number has only one spelling
		return stored, nil
	}
	values, pointers := make([]any, len(toRead)), make([]any, len(toRead))
	b := r.build("SELECT ")
	for i, column := range toRead {
		if i > 0 {
			b.text(", ")
		}
		b.storedValue(column)
		pointers[i] = &values[i]
	}
	found, err := b.text(" FROM ").table().where().text(locking).scan(ctx, pointers)
	if found {
		for i, column := range toRead {
			stored[column.name] = textOf(values[i])
		}
	}
	return stored, err
}

// storedValue selects a column in a form that depends neither on the driver nor on its settings.
func (b *builder) storedValue(c column) *builder {
	switch {
	case b.row.dialect.family == MySQL:
		return b.text("CONCAT(").name(c.name).text(")")
	case b.row.dialect.family == SQLite: // an expression has no declared type, by which a driver would parse a time
		return b.text("+").name(c.name)
	case c.typeName == "bytea" || c.typeName == "date" || strings.HasPrefix(c.typeName, "timestamp"): // whose text depends on the session
		return b.name(c.name)
	}
	return b.name(c.name).text("::text")
}

// maxCaseVariants bounds the spellings that one key is looked up by. It suffices for four columns of text.
const maxCaseVariants = 81

// caseVariants returns the spelling, and its forms in capitals and in small letters that the database takes for the same key.
func (r *rowRef) caseVariants(ctx context.Context, columns *columnList, key spelling) ([]spelling, error) {
	variants := []spelling{key}
	for _, name := range slices.Sorted(maps.Keys(key)) {
		column, _ := columns.find(r.dialect, name)
		others, err := r.equalTexts(ctx, column, key[name])
		if err != nil {
			return nil, err
		}
		for _, variant := range variants { // those from before this column
			for _, text := range others {
				other := maps.Clone(variant)
				other[name] = text
				variants = append(variants, other)
			}
		}
		variants = variants[:min(len(variants), maxCaseVariants)]
	}
	return variants, nil
}

var textType = regexp.MustCompile(`^([a-z ]*char[a-z ]*|(tiny|medium|long|(.*\.)?ci)?text|uuid|clob|string)(\(\d+\))?$`)

// equalTexts returns the text in capitals and in small letters, where that is a different text
// which the column compares as equal.
func (r *rowRef) equalTexts(ctx context.Context, c column, text string) (equal []string, err error) {
	if !textType.MatchString(c.typeName) {
		return nil, nil
	}
	for _, other := range []string{strings.ToLower(text), strings.ToUpper(text)} {
		if other == text {
			continue
		}
		// The empty SELECT lends the column's type and collation to the value, so this needs no row.
		b := r.build("SELECT 1 FROM (SELECT ").name(c.name).text(" AS k FROM ").table().text(" WHERE false UNION ALL SELECT ").value(text)
		same, err := b.text(") AS given WHERE k = ").value(other).scan(ctx, []any{new(int64)})
		if err != nil {
			return nil, err
		}
		if same {
			equal = append(equal, other)
		}
	}
	return equal, nil
}

// lockOrder returns a text by which all callers sort rows alike, however they spell each key. It leaves out what a
// database commonly ignores: letter case, the punctuation of a UUID, spaces and leading zeros. The fuller forms
// follow it, to order the keys that differ only in those. Asking the database would fix MySQL's snapshot before the locks are held.
func (r *rowRef) lockOrder() []string {
	var loose, lower, exact []string
	names := slices.SortedFunc(slices.Values(r.columns), func(a, b string) int {
		return strings.Compare(strings.ToLower(a), strings.ToLower(b))
	})
	for _, name := range names {
		text := textOf(r.key[name])
		small := strings.ToLower(text)
		bare := strings.TrimLeft(punctuation.Replace(small), "0")
		// With its length first, so that whole numbers sort by size, as they do in an index.
		loose = append(loose, string(wire.Append(nil, bare)))
		lower, exact = append(lower, small), append(exact, text)
	}
	return slices.Concat(loose, lower, exact)
}

var punctuation = strings.NewReplacer("-", "", "{", "", "}", "", " ", "")
