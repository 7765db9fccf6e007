package sqlkit

import (
	"time"

	"github.com/idem/idem"
)

// Change is what one update does to each of its rows.
type Change struct {
	// State is Running for a renewal, which needs a live lease.
	State       idem.State
	Lease, Keep time.Duration
}

// Condition returns what the row r must satisfy besides having the id and the owner. now is the SQL for the time.
// The arithmetic keeps the planner from using the index on these columns in place of the primary key.
func (c Change) Condition(now string) string {
	if c.State == idem.Running {
		return "r.state + 0 = 1 AND r.lease_until > " + now
	}
	return "r.state % 2 = 1 AND r.expires_at + 0 > " + now // running or unknown
}

// Target is one row of an update.
type Target struct {
	ID     idem.ID
	Owner  idem.Owner
	Result []byte
}

// Statements writes the statements on idem_records that differ between servers. An implementation embeds its [Dialect].
// Lists come sorted by id, so that concurrent batches lock their rows in the same order.
type Statements interface {
	// LengthIsCostly reports whether the server reads a whole blob to learn its length.
	LengthIsCostly() bool
	// Now and Bind are the methods of the [Dialect].
	Now() string
	Bind(sql string, args ...any) Statement
	// OneOf returns the condition that the column id is one of ids.
	OneOf(ids []idem.ID) (sql string, args []any)
	// Insert creates the rows that do not exist yet. It may instead fail with a duplicate key, and then creates none.
	Insert(claims []*idem.Claim) Statement
	// Update applies the change to the targets, and adds one to each row's version.
	Update(change Change, targets []*Target) Statement
	// Judge finds the code of the driver's error, and passes it to [Dialect.Fault].
	Judge(err error) Fault
}
