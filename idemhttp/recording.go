package idemhttp

import (
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/httpsyntax"
)

// responseOverdraft is the factor by which responses may exceed the disk budget, or the memory budget if there is no disk.
// They may because their work has already run. Beyond that factor, keeping the process alive matters more than the replay.
const responseOverdraft = 4

// recording is the handler's response on its way into the store.
type recording struct {
	// outer holds the headers that were set before the handler ran.
	outer []adapter.Field
	// fields holds the headers as they were when the status was written.
	fields []adapter.Field

	status   int
	encoded  buffer // the head, and from bodyAt on the part of the body that is not on disk
	spilled  spill  // the start of a body that did not fit in memory
	bodyAt   int
	size     int64
	declared int64 // the Content-Length, or -1
	overflow bool  // the body cannot be stored
	released bool  // the handler has set ReleaseHeader
}

func (r *recording) resetRecording(memory *bodyBudget) {
	r.spilled.discard()
	r.encoded.reset(memory)
	clear(r.outer)
	clear(r.fields)
	*r = recording{outer: r.outer[:0], fields: r.fields[:0], encoded: r.encoded}
}

// recordHead records the status and headers, and removes the release header. It
// reports whether the response is an event stream, which must be sent without delay.
func (x *exchange) recordHead(status int, header http.Header) (stream bool) {
	x.fields = snapshot(x.fields, header)
	return x.recordFields(status, func(name string) { delete(header, name) })
}

// recordFields is recordHead for headers that are already in x.fields.
func (x *exchange) recordFields(status int, remove func(name string)) (stream bool) {
	x.status, x.declared = status, -1
	kept := x.fields[:0]
	for _, field := range x.fields {
		switch name, value := field.Name, first(field.Values); {
		case httpsyntax.IsNamed(name, ReleaseHeader):
			x.noteRelease(field.Values)
			remove(name)
			continue
		case name == "Content-Length" && httpsyntax.BodyAllowed(status):
			if size, err := strconv.ParseUint(value, 10, 63); err == nil {
				x.declared = int64(size)
			}
		case name == "Content-Type":
			stream = httpsyntax.IsEventStream(value)
		}
		kept = append(kept, field)
	}
	x.fields = kept
	x.encoded.data = x.guard.appendHead(x.encoded.data[:0], status, x.fields, x.outer)
	x.bodyAt = len(x.encoded.data)
	return stream
}

func (x *exchange) noteRelease(values []string) {
	if httpsyntax.HasToken(values, "true") {
		x.released = true
		idem.MarkRetryable(x.work)
	}
}

// missing returns how many bytes the Content-Length still promises, or -1 if there is none.
func (x *exchange) missing() int64 {
	if x.declared < 0 {
		return -1
	}
	return x.declared - x.size
}

// recordBody records the next part of the body. Once the body is too large to store, it reports
// false. The caller must then call sendRecorded, and pass this part and the later ones to send.
func (x *exchange) recordBody(part []byte) bool {
	x.size += int64(len(part))
	limit := x.guard.options.MaxResponseBytes
	x.overflow = x.overflow || x.size > limit || x.declared > limit
	if !x.overflow {
		x.overflow = !x.keep(part)
	}
	return !x.overflow
}

// keep puts a part of the body in memory if the budget allows, and otherwise on disk.
func (x *exchange) keep(part []byte) (kept bool) {
	if needed := len(x.encoded.data) + len(part); needed > cap(x.encoded.data) {
		expected := x.declared
		if expected < 0 {
			expected = min(2*x.size, x.guard.options.MaxResponseBytes)
		}
		capacity, memory := max(x.bodyAt+int(expected-x.spilled.size), needed, 1<<10), &x.guard.memory
		if x.spilled.size > 0 || !x.encoded.grow(capacity, memory, memory.Limit) {
			err := x.spillRecorded(part)
			if err == nil {
				return true
			}
			x.guard.logSpillFailure(err)
			if !memory.takeEvicting(func() bool { return x.encoded.grow(capacity, memory, responseOverdraft*memory.Limit) }) {
				x.guard.throttledLog.Warn(x.guard.log, "a response was sent but not stored", "The memory and the disk for bodies are used up.")
				return false
			}
		}
	}
	x.encoded.data = append(x.encoded.data, part...)
	return true
}

// spillRecorded writes the part of the body that is in memory to disk, followed by part. It keeps a small buffer, to gather short writes.
func (x *exchange) spillRecorded(part []byte) error {
	shared, limit := x.guard.sharedState, responseOverdraft*x.guard.disk.Limit
	if shared.disk.Spent() { // this response may exceed the budget, but slow clients must not use up that margin
		shared.disk.cutSlowest()
	}
	if err := x.spilled.add(shared, x.encoded.data[x.bodyAt:], limit); err != nil {
		return err
	}
	head := x.encoded.data[:x.bodyAt]
	if x.encoded.charged > 0 || cap(head) < smallBuffer {
		x.encoded.reset(&shared.memory)
		head = append(make([]byte, 0, smallBuffer), head...)
	}
	x.encoded.data = head
	return x.spilled.add(shared, part, limit)
}

// load brings a spilled body into memory until unload is called, so that it can be judged and stored.
// It waits while too many other bodies are loaded. For a body that is all in memory it returns nil.
func (x *exchange) load() (unload func()) {
	if x.spilled.size == 0 || x.overflow {
		return nil
	}
	encoded, spilled := x.encoded.data, x.spilled
	size := len(encoded) + int(spilled.size)
	leave, _ := x.guard.loading.Enter(context.Background(), int64(size)) // that context never ends
	whole, restAt := make([]byte, size), x.bodyAt+int(spilled.size)
	copy(whole, encoded[:x.bodyAt])
	copy(whole[restAt:], encoded[x.bodyAt:])
	if _, err := io.ReadFull(spilled.body().Reader(), whole[x.bodyAt:restAt]); err != nil {
		x.guard.logSpillFailure(err)
		x.overflow = true
		return leave
	}
	x.encoded.data, x.spilled = whole, spill{}
	return func() {
		x.encoded.data, x.spilled = encoded, spilled
		leave()
	}
}

// recorded returns the part of the body that is in memory. Between load and unload, that is all of the body that was kept.
func (x *exchange) recorded() []byte {
	if x.overflow {
		return x.encoded.data[x.bodyAt:]
	}
	return x.encoded.data[x.bodyAt : x.bodyAt+int(x.size-x.spilled.size)]
}

// isLargeResponse reports whether the recorded response counts against a budget.
func (x *exchange) isLargeResponse() bool { return x.size > smallBuffer }

func (x *exchange) header() http.Header {
	header := make(http.Header, len(x.fields))
	for _, field := range x.fields {
		header[field.Name] = field.Values
	}
	return header
}
