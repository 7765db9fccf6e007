package idemsql

import (
	"bytes"
	"context"
	"crypto/sha256"
	"maps"
	"time"

	"github.com/idem/idem/internal/sqlkit"
	"github.com/idem/idem/wire"
)

// Entry is one move of a row.
type Entry struct {
	State string    // the state that the row entered
	At    time.Time // by the database's clock
}

// History returns the moves of a row, oldest first. The row's start in the initial state is not a move.
//
// A history is kept under the names of the table, the state column and the key's columns, so give the
// same columns as to [Machine.Move]. Their values may be spelt in any way that finds the row.
func (m *Machine[Tx]) History(ctx context.Context, tx Tx, key Values) (history []Entry, err error) {
	row, err := m.table.find(ctx, tx, key)
	if err == nil {
		history, err = m.history(ctx, &row, "")
	}
	return history, m.table.wrap(err)
}

// Forget deletes a row's history, which is otherwise kept for ever. Call it just before you delete the row.
// Afterwards it knows the key only as you spell it, in capitals and in small letters.
func (m *Machine[Tx]) Forget(ctx context.Context, tx Tx, key Values) error {
	row, err := m.table.find(ctx, tx, key)
	if err != nil {
		return m.table.wrap(err)
	}
	condition, subjects, err := m.anySubject(ctx, &row, row.dialect.latest)
	if err == nil {
		_, err = row.Exec(ctx, row.dialect.bind(`DELETE FROM idem_history WHERE `+condition, subjects...))
	}
	return m.table.wrap(err)
}

// subject names the history under one spelling of a row's key. It is part of the stored format.
func (m *Machine[Tx]) subject(row *rowRef, key spelling) []byte {
	sum := sha256.Sum256(key.appendTo(wire.Append(wire.Append(nil, row.table), m.column)))
	return row.dialect.bytes(sum[:])
}

// record adds a move to the history under the row's own spelling of its key, where every caller finds it. If the
// caller's spelling differs, the move is also put under that, so that the caller still finds it once the row is deleted.
func (m *Machine[Tx]) record(ctx context.Context, row *rowRef, columns *columnList, state string) error {
	d := row.dialect
	stored, err := row.storedSpelling(ctx, columns, d.latest)
	if err != nil {
		return err
	}
	entry := `(` + d.now + `, ` + d.blob + `, ` + d.blob + `)`
	entries, args := entry, []any{m.subject(row, stored), d.bytes([]byte(state))}
	if given := row.givenSpelling(); !maps.Equal(given, stored) {
		entries += ", " + entry
		args = append(args, m.subject(row, given), d.bytes([]byte(state)))
	}
	_, err = row.Exec(ctx, d.bind(`INSERT INTO idem_history (moved_at, subject, state) VALUES `+entries, args...))
	return err
}

// anySubject returns the condition, and its values, that selects a row's moves under every known spelling of its key.
// Some moves are only under the spelling of their caller, so the usual spellings of other callers are tried too.
func (m *Machine[Tx]) anySubject(ctx context.Context, row *rowRef, locking string) (condition string, subjects []any, err error) {
	columns, err := m.table.catalog.readColumns(ctx, row)
	if err != nil {
		return "", nil, err
	}
	stored, err := row.storedSpelling(ctx, columns, locking)
	if err != nil {
		return "", nil, err
	}
	variants, err := row.caseVariants(ctx, columns, stored)
	if err != nil {
		return "", nil, err
	}
	subjects = []any{m.subject(row, row.givenSpelling())}
	for _, variant := range variants {
		subjects = append(subjects, m.subject(row, variant))
	}
	return `subject IN (` + sqlkit.Repeat(row.dialect.blob, ", ", len(subjects)) + `)`, subjects, nil
}

func (m *Machine[Tx]) history(ctx context.Context, row *rowRef, locking string) (history []Entry, err error) {
	condition, subjects, err := m.anySubject(ctx, row, locking)
	if err != nil {
		return nil, err
	}
	var lastSubject, lastState []byte
	read := row.dialect.bind(`SELECT subject, state, moved_at FROM idem_history WHERE `+condition+` ORDER BY number`+locking, subjects...)
	err = row.Query(ctx, read, func(scan func(...any) error) error {
		var subject, state []byte
		var at int64
		err := scan(&subject, &state, &at)
		// No transition leads from a state to itself, so the same state under another spelling is a copy of the move before.
		if isCopy := bytes.Equal(state, lastState) && !bytes.Equal(subject, lastSubject); !isCopy {
			history = append(history, Entry{string(state), time.UnixMilli(at)})
			lastSubject, lastState = subject, state
		}
		return err
	})
	return history, err
}
