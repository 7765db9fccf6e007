package idemsql

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/idem/idem/internal/wire"
)

// Machine moves the rows of a table through declared [States], and keeps the history of each row.
type Machine[Tx any] struct {
	table  Table[Tx]
	column string
	states States
}

// Machine takes the column that holds a row's state, as text. It fails for states that do not make sense.
func (t Table[Tx]) Machine(column string, states States) (*Machine[Tx], error) {
	states.Transitions = slices.Clone(states.Transitions)
	if err := states.check(); err != nil {
		return nil, t.wrap(err)
	}
	return &Machine[Tx]{t, column, states}, nil
}

// IllegalError says that no transition leads from a row's state to the one that was asked for.
type IllegalError struct{ From, To string }

func (e *IllegalError) Error() string {
	return fmt.Sprintf("the row is %q, and cannot become %q", e.From, e.To)
}

// Move puts the row into a state, and sets other columns with it, by one conditional update. It reports false,
// and changes nothing, if that has been done already, also when the row has moved on since. If neither holds, the
// error is an [*IllegalError] or [ErrNotFound], and the transaction is still usable.
//
// Where the states have a cycle, a late repeat cannot be told from a new move: put such a move inside [Do].
func (m *Machine[Tx]) Move(ctx context.Context, tx Tx, key Values, to string, set Values) (applied bool, err error) {
	sources := m.states.sources(to)
	if len(sources) == 0 {
		return false, m.table.wrap(fmt.Errorf("no transition leads to %q", to))
	}
	row, err := m.table.find(ctx, tx, key)
	if err == nil {
		applied, err = m.move(ctx, &row, sources, to, set)
	}
	return applied && err == nil, m.table.wrap(err)
}

func (m *Machine[Tx]) move(ctx context.Context, row *rowRef, sources []string, to string, set Values) (applied bool, err error) {
	var current string
	for range 3 { // again only if the row has reached a source between the two statements
		b := row.update(set, m.column).value(to).where().text(" AND ").name(m.column).text(" IN (")
		changed, err := b.list(sources, ", ", func(state string) { b.value(state) }).text(")").exec(ctx)
		if err != nil {
			return false, err
		} else if changed > 0 {
			return true, m.record(ctx, row, to)
		}
		if found, err := row.read(ctx, Into{m.column: &current}, row.dialect.latest); err != nil || !found {
			return false, cmp.Or(err, ErrNotFound)
		} else if !slices.Contains(sources, current) {
			break
		}
	}
	// The states alone decide where they can, since a row may be older than its history, or have another's key.
	if current == to || m.states.passesThrough(to, current) {
		return false, nil
	} else if m.states.leads(to, current, "") {
		history, err := m.history(ctx, row, row.dialect.latest)
		if err != nil || slices.ContainsFunc(history, func(entry Entry) bool { return entry.State == to }) {
			return false, err
		}
	}
	return false, &IllegalError{From: current, To: to}
}

// subject names a row's history. It is part of the stored format.
func (m *Machine[Tx]) subject(row *rowRef) []byte {
	sum := sha256.Sum256(row.appendKey(wire.Append(wire.Append(nil, row.table), m.column)))
	return row.dialect.bytes(sum[:])
}

func (m *Machine[Tx]) record(ctx context.Context, row *rowRef, state string) error {
	d := row.dialect
	_, err := row.Exec(ctx, d.bind(`INSERT INTO idem_history (moved_at, subject, state) VALUES (`+d.now+`, `+d.blob+`, `+d.blob+`)`, m.subject(row), d.bytes([]byte(state))))
	return err
}

// Entry is one move of a row.
type Entry struct {
	State string    // that it entered
	At    time.Time // by the database's clock
}

// History returns the moves of a row, the first first. They are kept under the names of the table, the column and
// the key's columns, so use the same key as for Move. Its start in the initial state is not among them.
func (m *Machine[Tx]) History(ctx context.Context, tx Tx, key Values) (history []Entry, err error) {
	row, err := m.table.find(ctx, tx, key)
	if err == nil {
		history, err = m.history(ctx, &row, "")
	}
	return history, m.table.wrap(err)
}

func (m *Machine[Tx]) history(ctx context.Context, row *rowRef, locking string) (history []Entry, err error) {
	d := row.dialect
	err = row.Query(ctx, d.bind(`SELECT state, moved_at FROM idem_history WHERE subject = `+d.blob+` ORDER BY number`+locking, m.subject(row)), func(scan func(...any) error) error {
		var state []byte
		var at int64
		err := scan(&state, &at)
		history = append(history, Entry{string(state), time.UnixMilli(at)})
		return err
	})
	return history, err
}

// Forget deletes a row's history, which is otherwise kept for ever. Call it when you delete the row.
func (m *Machine[Tx]) Forget(ctx context.Context, tx Tx, key Values) error {
	row, err := m.table.find(ctx, tx, key)
	if err == nil {
		_, err = row.Exec(ctx, row.dialect.bind(`DELETE FROM idem_history WHERE subject = `+row.dialect.blob, m.subject(&row)))
	}
	return m.table.wrap(err)
}
