package lockqueue

import (
	"time"

	"github.com/idem/idem/lock"
)

// Entry is a holder or a waiter, for the tests outside this package.
type Entry struct {
	Owner            lock.Owner
	Expires, Arrived time.Time // Arrived is the Unix epoch for the holder
}

// Entries returns what is stored for a lock, including the entries that have expired.
func (m *Memory) Entries(id lock.ID) (entries []Entry) {
	b := &m.buckets[bucketOf(id)]
	b.Lock()
	defer b.Unlock()
	for _, e := range b.entries {
		if e.id == id {
			entries = append(entries, Entry{e.owner, time.UnixMicro(e.expires), time.UnixMicro(e.arrived)})
		}
	}
	return entries
}
