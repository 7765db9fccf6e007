package memstore

import (
	"maps"
	"sync"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

type entry struct {
	state                            idem.State
	owner                            idem.Owner
	meta, result                     []byte
	claimedAt, leaseUntil, expiresAt millis
}

func (e *entry) found(now millis) storekit.Found {
	return storekit.Found{State: e.state, Owner: e.owner, LeaseEnded: e.leaseUntil <= now}
}

func (e *entry) hold(now millis, lease, keep time.Duration) {
	e.leaseUntil = now + lease.Milliseconds()
	e.expiresAt = e.leaseUntil + keep.Milliseconds()
}

// openOverhead is about what a map spends on an entry.
const openOverhead = 200

func (e *entry) openSize() int64 { return int64(len(e.meta)) + openOverhead }

// shard keeps the few unfinished records in a map, and the many done ones in an arena.
type shard struct {
	mu         sync.Mutex
	open       map[idem.ID]entry
	openPeak   int
	uncharged  int64                 // bytes that are not yet counted in the store's usage
	tombstones map[idem.Owner]millis // when each ends
	done       arena
}

// find reads a record into e, which it leaves zero for an absent or expired one.
func (sh *shard) find(id *idem.ID, hash uint64, now millis, e *entry) {
	if sh.done.find(id, hash, now, e) {
		return
	}
	*e = sh.open[*id]
	if e.expiresAt <= now {
		*e = entry{}
	}
}

func (sh *shard) putOpen(id idem.ID, e entry) {
	if sh.open == nil {
		sh.open = map[idem.ID]entry{}
	}
	size := e.openSize()
	if old, found := sh.open[id]; found {
		size -= old.openSize()
	}
	sh.open[id] = e
	sh.openPeak = max(sh.openPeak, len(sh.open))
	sh.charge(size)
}

func (sh *shard) deleteOpen(id idem.ID, e *entry) {
	delete(sh.open, id)
	sh.charge(-e.openSize())
}

// charge counts memory. It adds it to the store's usage, which all cores share, only once the amount is large
// enough to matter. A claim and its completion usually cancel out before that.
func (sh *shard) charge(size int64) {
	sh.uncharged += size
	if max(sh.uncharged, -sh.uncharged) > sh.done.bytes.limit>>(shardBits+10) {
		sh.done.bytes.used.Add(sh.uncharged)
		sh.uncharged = 0
	}
}

func (sh *shard) addTombstone(owner idem.Owner, until millis) {
	if sh.tombstones == nil {
		sh.tombstones = map[idem.Owner]millis{}
	}
	sh.tombstones[owner] = until
}

// sweep drops what has expired. It holds the lock for one chunk at a time, so that requests do not wait long for it.
func (sh *shard) sweep(now millis, hash func(idem.ID) uint64) {
	sh.mu.Lock()
	sh.sweepMaps(now)
	expired := sh.done.expiredChunks(now)
	sh.mu.Unlock()
	for _, number := range expired {
		sh.mu.Lock()
		sh.done.dropChunk(number, hash)
		sh.mu.Unlock()
	}
}

func (sh *shard) sweepMaps(now millis) {
	for id, e := range sh.open {
		if e.expiresAt <= now {
			sh.deleteOpen(id, &e)
		}
	}
	sh.done.bytes.used.Add(sh.uncharged)
	sh.uncharged = 0
	// A map never shrinks by itself.
	if sh.openPeak > 8 && len(sh.open) < sh.openPeak/4 {
		sh.open, sh.openPeak = maps.Collect(maps.All(sh.open)), len(sh.open)
	}
	maps.DeleteFunc(sh.tombstones, func(_ idem.Owner, until millis) bool { return until <= now })
	if len(sh.tombstones) == 0 {
		sh.tombstones = nil
	}
}
