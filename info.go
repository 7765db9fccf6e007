package idem

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/idem/idem/wire"
)

// Label is a value that helps an operator to find the work behind a record,
// such as an order number.
type Label struct{ Name, Value string }

// Info is what a record says about its work. It never holds credentials.
type Info struct {
	ID ID
	// Identity names the operation. A scope that was a secret is shown as its hash.
	Identity
	// State is Unknown also for a running record whose lease has lapsed or whose
	// run timeout has passed. It is Absent for a record that has been released.
	State        State
	Method, Path string
	Labels       []Label
	Attempt      int    // 1 for the first run
	Instance     string // the process that claimed the record
	StartedAt    time.Time
	// StoppedBy is the time after which the work counts as no longer running.
	StoppedBy time.Time
	ExpiresAt time.Time
}

// Info decodes the record's Meta, and judges its state as of ReadAt. If the Meta cannot be
// read, as for want of its encryption key, Info returns an error together with the id, the state and the times.
func (r Record) Info() (Info, error) {
	info, _, err := r.describe()
	return info, err
}

// describe is Info, and also returns the parts of the Meta, in which the origin is always set.
func (r *Record) describe() (Info, meta, error) {
	bare := Info{ID: r.ID, State: r.State, StartedAt: r.ClaimedAt, StoppedBy: r.LeaseUntil, ExpiresAt: r.ExpiresAt}
	if r.State == Running && !r.LeaseUntil.After(r.ReadAt) {
		bare.State = Unknown
	}
	var stored meta
	if err := stored.parse(r.Meta); err != nil {
		return bare, stored, err
	}
	info, reader := bare, wire.NewReader(stored.description)
	info.Attempt = int(reader.Uint())
	timeout := time.Duration(reader.Uint()) * time.Millisecond
	info.Identity = Identity{reader.Text(), reader.Text(), reader.Text(), reader.Text(), reader.Text()}
	info.Method, info.Path, info.Instance = reader.Text(), reader.Text(), reader.Text()
	for range reader.Count() {
		info.Labels = append(info.Labels, Label{reader.Text(), reader.Text()})
	}
	// In format 1, the origin follows the description after a takeover.
	if rest := reader.Rest(); len(rest) > 0 {
		stored.description = stored.description[:len(stored.description)-len(rest)]
		copy(stored.fields.origin[:], reader.Bytes())
	}
	if !reader.OK() {
		return bare, stored, errMetaCutShort()
	}
	stored.fields.origin = cmp.Or(stored.fields.origin, r.Owner)

	switch {
	case stored.fields.reopened == reopenedAsFree && info.State == Unknown:
		info.State = Absent
	case stored.fields.reopened == notReopened && r.State == Running:
		info.applyDeadline(r.ClaimedAt.Add(timeout), r.ReadAt)
	}
	return info, stored, nil
}

// applyDeadline judges a running record by its run timeout. The work may go on until
// the deadline even if its process has died, and after the deadline nobody waits for it.
func (info *Info) applyDeadline(deadline, now time.Time) {
	if !deadline.After(now) {
		info.State = Unknown
	}
	if deadline.After(info.StoppedBy) {
		info.StoppedBy = deadline
	}
}

// isFree reports whether there is no record, or only one that has been released.
func (r *Record) isFree() bool {
	if r.State == Absent || r.State == Done {
		return r.State == Absent
	}
	info, _ := r.Info() // a record that cannot be read keeps its state
	return info.State == Absent
}

// Conceal returns what a record holds in place of a secret scope or label, so
// that an operator who knows the secret can still look for it.
func Conceal(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return "sha256:" + hex.EncodeToString(sum[:16])
}
