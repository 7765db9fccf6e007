package idemsql

import (
	"context"
	"fmt"
	"slices"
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

// Move puts the row into a state, and sets other columns with it, by one conditional update. If the table has
// a version column (see [Table]), Move adds one to it, so that a [Table.Update] from before the move is refused.
//
// Move reports false, and changes nothing, if the move has been made already, even if the row has moved on
// since. If the move is neither possible nor made, the error is an [*IllegalError] or [ErrNotFound], and
// the transaction is still usable.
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
	columns, err := m.table.catalog.readColumns(ctx, row)
	if err != nil {
		return false, err
	}
	var current string
	for range 3 { // it repeats only if the row reaches a source state between the update and the read
		b := row.update(set).assign(set, m.column).value(to)
		if version, has := m.table.versionAmong(columns); has {
			b.text(", ").raise(set, version)
		}
		b.where().text(" AND ").name(m.column).text(" IN (")
		changed, err := b.list(sources, ", ", func(state string) { b.value(state) }).text(")").exec(ctx)
		if err != nil {
			return false, err
		}
		if changed > 0 {
			return true, m.record(ctx, row, columns, to)
		}
		err = row.readExisting(ctx, Into{m.column: &current}, row.dialect.latest)
		if err != nil {
			return false, err
		}
		if !slices.Contains(sources, current) {
			break
		}
	}
	return false, m.checkMadeAlready(ctx, row, current, to)
}

// checkMadeAlready returns an [*IllegalError] unless a row in the current state has been in the other state before.
// It reads the history only if the states alone cannot tell, because a row may be older than its history, or
// have the key of a row that was deleted.
func (m *Machine[Tx]) checkMadeAlready(ctx context.Context, row *rowRef, current, to string) error {
	if current == to || m.states.passesThrough(to, current) {
		return nil
	}
	if m.states.leads(to, current, "") {
		history, err := m.history(ctx, row, row.dialect.latest)
		if err != nil || slices.ContainsFunc(history, func(entry Entry) bool { return entry.State == to }) {
			return err
		}
	}
	return &IllegalError{From: current, To: to}
}
