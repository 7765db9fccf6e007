package idem

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/idem/idem/internal/wire"
)

// Label is a value that helps an operator to find the work behind a record,
// such as an order number.
type Label struct{ Name, Value string }

// Info is what a record says about its work. It never holds credentials.
type Info struct {
	ID ID
	// Identity holds the scope as a hash where that was a secret.
	Identity
	// State is Unknown also for a running record whose lease has lapsed or
	// whose run timeout has passed.
	State        State
	Method, Path string
	Labels       []Label
	Attempt      int    // 1 for the first run
	Instance     string // the process that claimed it
	StartedAt    time.Time
	// StoppedBy is the time after which the work counts as no longer running.
	StoppedBy time.Time
	ExpiresAt time.Time
}

// Info decodes the record's Meta and judges its state as of ReadAt.
func (r Record) Info() (Info, error) {
	info, _, err := r.describe()
	return info, err
}

// describe also returns the owner of the first attempt.
func (r Record) describe() (_ Info, origin Owner, _ error) {
	var m meta
	if err := m.parse(r.Meta); err != nil {
		return Info{}, origin, err
	}
	reader := wire.NewReader(m.description)
	info := Info{ID: r.ID, State: r.State, StartedAt: r.ClaimedAt, StoppedBy: r.LeaseUntil, ExpiresAt: r.ExpiresAt}
	info.Attempt = int(reader.Uint())
	deadline := r.ClaimedAt.Add(time.Duration(reader.Uint()) * time.Millisecond)
	info.Identity = Identity{reader.Text(), reader.Text(), reader.Text(), reader.Text(), reader.Text()}
	info.Method, info.Path, info.Instance = reader.Text(), reader.Text(), reader.Text()
	for range reader.Count() {
		info.Labels = append(info.Labels, Label{reader.Text(), reader.Text()})
	}
	if origin = cmp.Or(m.fields.origin, r.Owner); len(reader.Rest()) > 0 {
		copy(origin[:], reader.Bytes())
	}
	if !reader.OK() {
		return Info{}, origin, errMetaCutShort()
	}
	if r.State == Running {
		if !r.LeaseUntil.After(r.ReadAt) || !deadline.After(r.ReadAt) {
			info.State = Unknown
		}
		if deadline.After(info.StoppedBy) {
			info.StoppedBy = deadline
		}
	}
	return info, origin, nil
}

// Conceal returns what a record holds in place of a secret scope or label, so
// that an operator who knows the secret can still look for it.
func Conceal(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return "sha256:" + hex.EncodeToString(sum[:16])
}
