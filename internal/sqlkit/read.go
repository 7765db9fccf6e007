package sqlkit

import (
	"context"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

const columns = `id, state, owner, version, claimed_at, lease_until, expires_at, bars, meta`

// Each of these selects a result, and the size of one that is deferred.
var (
	smallResult = fmt.Sprintf(`CASE WHEN octet_length(result) <= %[1]d THEN result END,
		CASE WHEN octet_length(result) > %[1]d THEN octet_length(result) ELSE 0 END`, idem.LargeResult)
	wholeResult = `result, 0`
	noResult    = `substr(id, 1, 0), 0`
)

// fixed scans a binary column into an array.
type fixed []byte

func (f *fixed) Scan(value any) error {
	content, ok := value.([]byte)
	if !ok || len(content) != len(*f) {
		return fmt.Errorf("a column holds a %T that is not %d bytes", value, len(*f))
	}
	copy(*f, content)
	return nil
}

// rows runs a query for the time, the columns, the result and the deferred size.
func (t *Table) rows(ctx context.Context, db DB, statement Statement) (rows []storekit.Row, err error) {
	var now, state, claimedAt, leaseUntil, expiresAt int64
	var r storekit.Row
	fields := []any{&now, new(fixed(r.ID[:])), &state, new(fixed(r.Owner[:])), &r.Version, &claimedAt, &leaseUntil, &expiresAt, &r.Tombstones, &r.Meta, &r.Result, &r.Deferred}
	err = t.retrying(ctx, func() error {
		rows = rows[:0]
		return db.Query(ctx, statement, func(scan func(...any) error) error {
			r = storekit.Row{Exists: true}
			err := scan(fields...)
			if !r.TombstonesIntact() {
				err = fmt.Errorf("the tombstones of record %s are damaged", r.ID)
			}
			r.State, r.ReadAt = idem.State(state), time.UnixMilli(now)
			r.ClaimedAt, r.LeaseUntil, r.ExpiresAt = time.UnixMilli(claimedAt), time.UnixMilli(leaseUntil), time.UnixMilli(expiresAt)
			rows = append(rows, r)
			return err
		})
	})
	return rows, err
}

// read returns the rows with these ids. A missing row has no entry, and so reads as the zero Row.
func (t *Table) read(ctx context.Context, db DB, ids []idem.ID, result string) (map[idem.ID]storekit.Row, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	oneOf, args := t.dialect.OneOf(ids)
	statement := t.dialect.Bind(`SELECT `+t.dialect.Now()+`, `+columns+`, `+result+` FROM idem_records WHERE `+oneOf, args...)
	statement.ByIndex = len(ids) > 1
	rows, err := t.rows(ctx, db, statement)
	byID := make(map[idem.ID]storekit.Row, len(ids))
	for _, row := range rows {
		byID[row.ID] = row
	}
	return byID, err
}

type reading struct {
	id  idem.ID
	row storekit.Row
	err error
}

func (t *Table) readAll(ctx context.Context, ops []*reading) {
	ids := make([]idem.ID, len(ops))
	for i, op := range ops {
		ids[i] = op.id
	}
	rows, err := t.readDeferring(ctx, ids)
	for _, op := range ops {
		op.row, op.err = rows[op.id], err
		op.row.ID = op.id
	}
}

// Now implements [storekit.Table].
func (t *Table) Now(ctx context.Context) (time.Time, error) {
	now, err := readClock(ctx, t.db.Query, t.dialect.Now())
	return time.UnixMilli(now), t.fail(err)
}

// List implements [storekit.Table], by id.
func (t *Table) List(ctx context.Context, query idem.Query) (page idem.Page, err error) {
	after, err := hex.DecodeString(query.After)
	if err != nil {
		return page, storekit.BadCursor(query)
	}
	selection := `state <> 0 AND id > ? ORDER BY id`
	if query.Unfinished { // substr keeps the planner off the primary key, which would take it through every done row
		selection = `state IN (1, 3) AND substr(id, 1) > ? ORDER BY substr(id, 1)`
	}
	rows, err := t.rows(ctx, t.db, t.dialect.Bind(`SELECT `+t.dialect.Now()+`, `+columns+`, `+noResult+` FROM idem_records WHERE `+selection+` LIMIT ?`,
		append([]byte{}, after...), int64(query.Limit)))
	if err != nil {
		return page, t.fail(err)
	}
	for _, row := range rows {
		if record := row.Live(); record.State != idem.Absent {
			page.Records = append(page.Records, record)
		}
	}
	if len(rows) == query.Limit {
		page.Next = rows[len(rows)-1].ID.String()
	}
	return page, nil
}
