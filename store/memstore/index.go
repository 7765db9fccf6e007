package memstore

// A slot packs 28 bits of the id's hash with the record's location. That is a
// third of what a Go map would spend, and it can shrink.
const (
	offsetBits   = 16
	locationBits = 20 + offsetBits
	slotSize     = 8
	minSlots     = 16
)

// location is a chunk's number, plus one so that no slot in use is zero, and an offset into it.
type location uint64

func locate(chunk, offset int) location { return location(chunk+1)<<offsetBits | location(offset) }
func (l location) chunk() int           { return int(l>>offsetBits) - 1 }
func (l location) offset() int          { return int(l & (1<<offsetBits - 1)) }

// index is a hash table with linear probing.
type index struct {
	slots []uint64
	used  int
}

func (x *index) home(hashOrSlot uint64) int {
	return int(hashOrSlot>>locationBits) & (len(x.slots) - 1)
}
func (x *index) next(slot int) int          { return (slot + 1) & (len(x.slots) - 1) }
func (x *index) location(slot int) location { return location(x.slots[slot] & (1<<locationBits - 1)) }

// search returns the slot with this hash whose location matches, or -1.
func (x *index) search(hash uint64, matches func(location) bool) int {
	if x.used == 0 {
		return -1
	}
	for slot := x.home(hash); x.slots[slot] != 0; slot = x.next(slot) {
		if (x.slots[slot]^hash)>>locationBits == 0 && matches(x.location(slot)) {
			return slot
		}
	}
	return -1
}

// insert returns the bytes by which the table grew.
func (x *index) insert(hash uint64, place location) (grown int64) {
	if x.used >= len(x.slots)*3/4 {
		grown = x.resize(max(minSlots, 2*len(x.slots)))
	}
	x.place(hash>>locationBits<<locationBits | uint64(place))
	x.used++
	return grown
}

func (x *index) place(content uint64) {
	slot := x.home(content)
	for x.slots[slot] != 0 {
		slot = x.next(slot)
	}
	x.slots[slot] = content
}

// remove closes the gap with later slots whose search would have passed over it.
func (x *index) remove(gap int) {
	mask := len(x.slots) - 1
	for slot := x.next(gap); x.slots[slot] != 0; slot = x.next(slot) {
		if (slot-x.home(x.slots[slot]))&mask >= (slot-gap)&mask {
			x.slots[gap], gap = x.slots[slot], slot
		}
	}
	x.slots[gap] = 0
	x.used--
}

// shrink returns the bytes by which the table grew, which are none or negative.
func (x *index) shrink() int64 {
	switch {
	case x.used == 0:
		return x.resize(0)
	case len(x.slots) > minSlots && x.used < len(x.slots)/8:
		return x.resize(len(x.slots) / 2)
	}
	return 0
}

func (x *index) resize(size int) (grown int64) {
	old := x.slots
	x.slots = make([]uint64, size)
	for _, content := range old {
		if content != 0 {
			x.place(content)
		}
	}
	return int64(size-len(old)) * slotSize
}
