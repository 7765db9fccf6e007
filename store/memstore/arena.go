package memstore

import (
	"encoding/binary"
	"iter"
	"math/bits"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/budget"
	"github.com/idem/idem/internal/wire"
)

const (
	minChunkSize = 1 << 10
	maxChunkSize = 1 << offsetBits
	// A larger record gets a chunk of its own, so that chunks end up nearly full.
	maxSharedRecord = maxChunkSize / 8
	recordOverhead  = len(idem.ID{}) + len(idem.Owner{}) + 5*binary.MaxVarintLen64
)

// arena holds done records in chunks without pointers, which cost the garbage
// collector nothing. A done record never changes, so chunks are only appended
// to, and callers are given slices of them. A chunk holds records of similar
// retention, and is dropped whole when the last has expired.
type arena struct {
	index   index
	chunks  []chunk
	vacant  []int
	filling map[int]int // the chunk that takes new records, by retention class
	size    int
	bytes   *budget.Budget
}

type chunk struct {
	data                    []byte
	firstExpiry, lastExpiry millis
}

func (a *arena) at(place location) []byte { return a.chunks[place.chunk()].data[place.offset():] }

func (a *arena) slotOf(id idem.ID, hash uint64) int {
	return a.index.search(hash, func(place location) bool { return idem.ID(a.at(place)) == id })
}

func (a *arena) find(id idem.ID, hash uint64, e *entry) {
	if slot := a.slotOf(id, hash); slot >= 0 {
		decode(a.at(a.index.location(slot)), e)
	}
}

func (a *arena) add(id idem.ID, hash uint64, e *entry) {
	if slot := a.slotOf(id, hash); slot >= 0 { // an expired record that has not been swept
		a.index.remove(slot)
	}
	number := a.chunkWithRoom(recordOverhead+len(e.meta)+len(e.result), e)
	c := &a.chunks[number]
	if grown := a.index.insert(hash, locate(number, len(c.data))); grown != 0 {
		a.bytes.Add(grown)
	}
	c.lastExpiry = max(c.lastExpiry, e.expiresAt)
	c.data = append(append(c.data, id[:]...), e.owner[:]...)
	c.data = wire.AppendUint(c.data, uint64(e.claimedAt))
	c.data = wire.AppendUint(c.data, uint64(e.leaseUntil-e.claimedAt))
	c.data = wire.AppendUint(c.data, uint64(e.expiresAt-e.leaseUntil))
	c.data = wire.Append(wire.Append(c.data, e.meta), e.result)
}

// decode reads the record that data starts with, and returns what follows it.
func decode(data []byte, e *entry) []byte {
	reader := wire.NewReader(data[len(idem.ID{}):])
	e.state, e.owner = idem.Done, idem.Owner(reader.Fixed(len(e.owner)))
	e.claimedAt = millis(reader.Uint())
	e.leaseUntil = e.claimedAt + millis(reader.Uint())
	e.expiresAt = e.leaseUntil + millis(reader.Uint())
	e.meta, e.result = reader.Bytes(), reader.Bytes()
	return reader.Rest()
}

func (a *arena) chunkWithRoom(size int, e *entry) int {
	if size > maxSharedRecord {
		return a.newChunk(size, e.expiresAt)
	}
	class := bits.Len64(uint64(e.expiresAt - e.leaseUntil))
	number, found := a.filling[class]
	if !found || cap(a.chunks[number].data)-len(a.chunks[number].data) < size {
		// Chunks grow with the arena, so that a small store stays small.
		number = a.newChunk(min(max(minChunkSize, 1<<bits.Len(uint(a.size/16)), size), maxChunkSize), e.expiresAt)
		if a.filling == nil {
			a.filling = map[int]int{}
		}
		a.filling[class] = number
	}
	return number
}

func (a *arena) newChunk(size int, expiry millis) int {
	a.size += size
	a.bytes.Add(int64(size))
	c := chunk{data: make([]byte, 0, size), firstExpiry: expiry}
	if last := len(a.vacant) - 1; last >= 0 {
		number := a.vacant[last]
		a.vacant, a.chunks[number] = a.vacant[:last], c
		return number
	}
	a.chunks = append(a.chunks, c)
	return len(a.chunks) - 1
}

func (a *arena) expiredChunks(now millis) (numbers []int) {
	// A chunk stops filling once it holds an expired record, or a trickle of new
	// ones would keep it for ever.
	for class, number := range a.filling {
		if a.chunks[number].firstExpiry <= now {
			delete(a.filling, class)
		}
	}
	for number := range a.chunks {
		if c := &a.chunks[number]; c.data != nil && c.lastExpiry <= now {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func (a *arena) dropChunk(number int, hash func(idem.ID) uint64) {
	data := a.chunks[number].data
	var e entry
	for rest := data; len(rest) > 0; rest = decode(rest, &e) {
		here := locate(number, len(data)-len(rest))
		if slot := a.index.search(hash(idem.ID(rest)), func(place location) bool { return place == here }); slot >= 0 {
			a.index.remove(slot)
		}
	}
	a.size -= cap(data)
	a.bytes.Add(a.index.shrink() - int64(cap(data)))
	a.chunks[number], a.vacant = chunk{}, append(a.vacant, number)
	if len(a.vacant) == len(a.chunks) {
		a.chunks, a.vacant = nil, nil
	}
}

func (a *arena) ids() iter.Seq[idem.ID] {
	return func(yield func(idem.ID) bool) {
		for slot, content := range a.index.slots {
			if content != 0 && !yield(idem.ID(a.at(a.index.location(slot)))) {
				return
			}
		}
	}
}
