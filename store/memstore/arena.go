package memstore

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"slices"

	"github.com/idem/idem"
)

const (
	minChunkSize = 1 << 10
	maxChunkSize = 1 << offsetBits
	// A larger record gets a chunk of its own, so that chunks end up nearly full.
	maxSharedRecord = maxChunkSize / 8
)

// A record starts with its id, its owner, three times of six bytes each, and the
// sizes of its meta and its result.
const (
	ownerAt      = len(idem.ID{})
	claimedAtAt  = ownerAt + len(idem.Owner{})
	leaseUntilAt = claimedAtAt + 6
	expiresAtAt  = leaseUntilAt + 6
	metaSizeAt   = expiresAtAt + 6
	resultSizeAt = metaSizeAt + 4
	headSize     = resultSizeAt + 4
)

// arena holds done records in chunks without pointers, which cost the garbage
// collector nothing. A done record never changes, so chunks are only appended
// to, and callers are given slices of them. A chunk holds records of similar
// retention, and is dropped whole when the last has expired.
type arena struct {
	index   index
	chunks  []chunk
	vacant  []int
	filling []filling
	size    int
	bytes   *usage
}

// filling names the chunk that takes the new records of one class of retention.
type filling struct{ class, number int }

type chunk struct {
	data                    []byte
	firstExpiry, lastExpiry millis
}

func (a *arena) at(place location) []byte { return a.chunks[place.chunk()].data[place.offset():] }

// find reads a done record into e, and reports whether there is one. It removes an expired
// record from the index, so that its id can be added again.
func (a *arena) find(id *idem.ID, hash uint64, now millis, e *entry) bool {
	slot := a.index.search(hash, func(place location) bool { return *(*idem.ID)(a.at(place)) == *id })
	if slot < 0 {
		return false
	}
	decode(a.at(a.index.location(slot)), e)
	if e.expiresAt <= now {
		a.index.remove(slot)
		return false
	}
	return true
}

func (a *arena) add(id *idem.ID, hash uint64, e *entry) {
	number := a.chunkWithRoom(headSize+len(e.meta)+len(e.result), e)
	c := &a.chunks[number]
	grown := a.index.insert(hash, locate(number, len(c.data)))
	if grown != 0 {
		a.bytes.used.Add(grown)
	}
	c.lastExpiry = max(c.lastExpiry, e.expiresAt)
	start := len(c.data)
	c.data = c.data[:start+headSize]
	head := (*[headSize]byte)(c.data[start:])
	*(*idem.ID)(head[:]), *(*idem.Owner)(head[ownerAt:]) = *id, e.owner
	// Each time takes six bytes, but is written as eight. In this order, the next write replaces the two extra bytes.
	binary.LittleEndian.PutUint64(head[claimedAtAt:], uint64(e.claimedAt))
	binary.LittleEndian.PutUint64(head[leaseUntilAt:], uint64(e.leaseUntil))
	binary.LittleEndian.PutUint64(head[expiresAtAt:], uint64(e.expiresAt))
	binary.LittleEndian.PutUint32(head[metaSizeAt:], uint32(len(e.meta)))
	binary.LittleEndian.PutUint32(head[resultSizeAt:], uint32(len(e.result)))
	c.data = append(append(c.data, e.meta...), e.result...)
}

// decode reads the record that data starts with, and returns what follows it.
func decode(data []byte, e *entry) []byte {
	const sixBytes = 1<<48 - 1
	head := (*[headSize]byte)(data)
	e.state, e.owner = idem.Done, idem.Owner(head[ownerAt:])
	e.claimedAt = millis(binary.LittleEndian.Uint64(head[claimedAtAt:]) & sixBytes)
	e.leaseUntil = millis(binary.LittleEndian.Uint64(head[leaseUntilAt:]) & sixBytes)
	e.expiresAt = millis(binary.LittleEndian.Uint64(head[expiresAtAt:]) & sixBytes)
	resultAt := headSize + int(binary.LittleEndian.Uint32(head[metaSizeAt:]))
	end := resultAt + int(binary.LittleEndian.Uint32(head[resultSizeAt:]))
	e.meta, e.result = data[headSize:resultAt:resultAt], data[resultAt:end:end]
	return data[end:]
}

func (a *arena) chunkWithRoom(size int, e *entry) int {
	if size > maxSharedRecord {
		return a.newChunk(size, e.expiresAt)
	}
	class := bits.Len64(uint64(e.expiresAt - e.leaseUntil))
	i := slices.IndexFunc(a.filling, func(f filling) bool { return f.class == class })
	if i < 0 {
		i, a.filling = len(a.filling), append(a.filling, filling{class: class})
	} else if data := a.chunks[a.filling[i].number].data; cap(data)-len(data) >= size {
		return a.filling[i].number
	}
	// Chunks grow with the arena, so that a small store stays small.
	a.filling[i].number = a.newChunk(min(max(minChunkSize, 1<<bits.Len(uint(a.size/16)), size), maxChunkSize), e.expiresAt)
	return a.filling[i].number
}

func (a *arena) newChunk(size int, expiry millis) int {
	a.size += size
	a.bytes.used.Add(int64(size))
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
	// A chunk takes no more records once one of its records has expired. Otherwise a
	// trickle of new records would keep it from ever being dropped.
	a.filling = slices.DeleteFunc(a.filling, func(f filling) bool { return a.chunks[f.number].firstExpiry <= now })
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
	a.bytes.used.Add(a.index.shrink() - int64(cap(data)))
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
