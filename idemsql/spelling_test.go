package idemsql

import (
	"slices"
	"testing"
)

func TestRowsAreLockedInOneOrderHoweverTheirKeysAreSpelt(t *testing.T) {
	order := func(value any) []string {
		row := rowRef{key: Values{"id": value}, columns: []string{"id"}}
		return row.lockOrder()
	}
	for _, rows := range []struct{ first, second []any }{
		{
			[]any{"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "{A0EEBC999C0B4EF8BB6D6BB9BD380A11}"},
			[]any{"B0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "b0eebc999c0b4ef8bb6d6bb9bd380a11"},
		},
		{[]any{7, "7", "007"}, []any{int64(10), "10"}},
		{[]any{"A"}, []any{"a"}},
	} {
		for _, first := range rows.first {
			for _, second := range rows.second {
				if slices.Compare(order(first), order(second)) >= 0 {
					t.Errorf("%v is not locked before %v", first, second)
				}
			}
		}
	}
}
