package idemhttp

// buffer is memory that counts against a budget once it is large.
type buffer struct {
	data    []byte
	charged int64
}

// grow sets the capacity, unless that would take the budget past limit.
func (b *buffer) grow(capacity int, memory *bodyBudget, limit int64) bool {
	if capacity > smallBuffer {
		if !memory.TakeUpTo(int64(capacity)-b.charged, limit) {
			return false
		}
		b.charged = int64(capacity)
	}
	b.data = append(make([]byte, 0, capacity), b.data...)
	return true
}

func (b *buffer) reset(memory *bodyBudget) {
	if b.charged > 0 {
		memory.Add(-b.charged)
	}
	b.data, b.charged = b.data[:0], 0
	if cap(b.data) > smallBuffer {
		b.data = nil
	}
}
