package idem

import (
	"context"
	"errors"
	"strconv"
	"time"
)

// Store keeps records. It holds no policy: it compares owners and reads its own
// clock. Package storetest checks an implementation against these rules:
//
//   - Every method is atomic, safe for concurrent use, safe to repeat with the
//     same arguments, and returns when its context ends.
//   - A record past its ExpiresAt is absent, even if it has not been deleted yet.
//   - A store does not use a slice that it was given after it has returned.
//     Nobody changes a slice that a store has returned.
//   - An error that is an [*Error] says that the call certainly changed nothing,
//     and its Detail may be shown to callers. After any other error the call may
//     or may not have been applied.
//   - Claim and Get may leave a large result unread: see [DefersLargeResults].
type Store interface {
	// Claim creates a running record if there is none, or if the claim's Replace applies. It returns the
	// record as it then stands. The claim has won if that record's Owner is the claim's, and the store may then
	// leave the other fields out. A claim changes nothing if its owner has a tombstone: see Finish.Keep.
	Claim(ctx context.Context, claim Claim) (Record, error)

	// Get returns the record, whose State is Absent if there is none.
	Get(ctx context.Context, id ID) (Record, error)

	// Renew extends each lease that has not lapsed and whose record is still running
	// under the lease's owner. It returns the other leases, which are lost.
	Renew(ctx context.Context, leases []Lease) (lost []Lease, err error)

	// Finish moves the owner's running or unknown record to finish.State. A done
	// record never changes: finishing it as done again succeeds for its owner.
	// Finishing as absent succeeds when there is no record. Anything else
	// returns ErrNotOwner.
	Finish(ctx context.Context, finish Finish) error

	// List returns a page of records, without their results, in an order of the
	// store's choosing. A record that stays unchanged while the pages are read
	// appears at least once.
	List(ctx context.Context, query Query) (Page, error)
}

// ErrNotOwner is returned by [Store.Finish] when the record is not that owner's to change.
var ErrNotOwner = errors.New("idem: the record is not this owner's to change")

// ErrTooLarge is returned by [Store.Finish] for a result that the store will never take.
var ErrTooLarge = errors.New("idem: the result is too large for the store")

// State is where a record stands in its life. The numbers are stored.
type State uint8

// The states of a record.
const (
	Absent  State = 0
	Running State = 1
	Done    State = 2
	Unknown State = 3
)

// String returns the state's name in lower case.
func (s State) String() string {
	if s > Unknown {
		return "state " + strconv.Itoa(int(s))
	}
	return [...]string{"absent", "running", "done", "unknown"}[s]
}

// Record is one operation as a store holds it. Its times come from the store's
// clock, to the millisecond.
type Record struct {
	ID ID
	// State is the stored state. A running record whose owner has died is still
	// Running here. [Record.Info] looks at the lease, and reports such a record as Unknown.
	State  State
	Owner  Owner
	Meta   []byte // opaque to the store; Info decodes it
	Result []byte // opaque to the store; set when done

	ClaimedAt time.Time
	// LeaseUntil is when the lease ends. For a done record that is the time of completion.
	LeaseUntil time.Time
	ExpiresAt  time.Time
	// ReadAt is when the record was read. It has to be exact only for an unfinished record.
	ReadAt time.Time
}

// Lease is an owner's hold on a running record.
type Lease struct {
	ID    ID
	Owner Owner
	// For is how long from now the lease lasts.
	For time.Duration
	// Keep is how long the record is kept after the lease has ended.
	Keep time.Duration
}

// Claim asks for a record and its first lease.
type Claim struct {
	Lease
	Meta []byte
	// Replace, unless it is zero, names an earlier owner. The claim takes over that
	// owner's record, provided that the record is not done and its lease has ended.
	Replace Owner
}

// Finish ends a run.
type Finish struct {
	ID     ID
	Owner  Owner
	State  State  // Done, Unknown or Absent
	Result []byte // for Done
	// Linger is how long from now the lease ends. It is zero except for an
	// unknown record whose work may still be running.
	Linger time.Duration
	// Keep is how long the record is kept after the lease has ended. For Absent it is how long
	// the store keeps a tombstone for this owner. While the tombstone lasts, the owner's claims change nothing,
	// whoever holds the record. So a delayed claim that arrives after its own release cannot block the key.
	Keep time.Duration
}

// Query selects records.
type Query struct {
	Unfinished bool   // only running and unknown records
	After      string // the Next of the previous page
	Limit      int    // the most records on a page; must be positive
}

// Page is one part of a listing. It may be short, or empty, before the end.
type Page struct {
	Records []Record
	Next    string // empty on the last page
}
