package httpcore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"
	"strconv"

	"github.com/idem/idem"
)

// A response may overdraw the disk's budget, and without a disk the memory's, since its work has already run.
// Past this multiple, keeping the process alive matters more than the replay.
const responseOverdraft = 4

// recording is the handler's response on its way into the store.
type recording struct {
	// Outer holds the headers that were set before the handler ran. The adapter fills it.
	Outer []Field
	// Fields holds the headers as they were when the status was written.
	Fields []Field

	status   int
	encoded  buffer // the head, and from bodyAt on what is not spilled of the body
	spilled  spill  // the start of a body that did not fit in memory
	bodyAt   int
	size     int64
	declared int64 // the Content-Length, or -1
	overflow bool
	released bool // by its header
}

func (r *recording) reset(memory *room) {
	r.spilled.discard()
	r.encoded.reset(memory)
	clear(r.Outer)
	clear(r.Fields)
	*r = recording{Outer: r.Outer[:0], Fields: r.Fields[:0], encoded: r.encoded}
}

// RecordHead takes the status and headers, and removes the release header. It
// reports whether the response is an event stream, which cannot wait.
func (x *Exchange) RecordHead(status int, header http.Header) (stream bool) {
	x.Fields = Snapshot(x.Fields, header)
	return x.RecordFields(status, func(name string) { delete(header, name) })
}

// RecordFields is RecordHead for an adapter that has filled x.Fields itself.
func (x *Exchange) RecordFields(status int, remove func(name string)) (stream bool) {
	x.status, x.declared = status, -1
	kept := x.Fields[:0]
	for _, field := range x.Fields {
		switch name, value := field.Name, first(field.Values); {
		case isNamed(name, ReleaseHeader):
			x.noteRelease(field.Values)
			remove(name)
			continue
		case name == "Content-Length" && BodyAllowed(status):
			if size, err := strconv.ParseUint(value, 10, 63); err == nil {
				x.declared = int64(size)
			}
		case name == "Content-Type":
			stream = IsEventStream(value)
		}
		kept = append(kept, field)
	}
	x.Fields = kept
	x.encoded.data = x.core.appendHead(x.encoded.data[:0], status, x.Fields, x.Outer)
	x.bodyAt = len(x.encoded.data)
	return stream
}

func (x *Exchange) noteRelease(values []string) {
	if HasToken(values, "true") {
		x.released = true
		idem.MarkRetryable(x.Run.Context())
	}
}

// Status returns the recorded status, or 0.
func (x *Exchange) Status() int { return x.status }

// Missing returns how many bytes the Content-Length still promises, or -1 if there is none.
func (x *Exchange) Missing() int64 {
	if x.declared < 0 {
		return -1
	}
	return x.declared - x.size
}

// RecordBody takes the next part of the body. Once the body is too large to
// store it reports false, and the adapter must call SendRecorded, and Send for the rest.
func (x *Exchange) RecordBody(part []byte) bool {
	x.size += int64(len(part))
	limit := x.core.options.MaxResponseBytes
	x.overflow = x.overflow || x.size > limit || x.declared > limit
	if !x.overflow {
		x.overflow = !x.keep(part)
	}
	return !x.overflow
}

// keep puts a part of the body in memory if the budget allows, and otherwise on disk.
func (x *Exchange) keep(part []byte) (kept bool) {
	if needed := len(x.encoded.data) + len(part); needed > cap(x.encoded.data) {
		expected := x.declared
		if expected < 0 {
			expected = min(2*x.size, x.core.options.MaxResponseBytes)
		}
		capacity, memory := max(x.bodyAt+int(expected-x.spilled.size), needed, 1<<10), &x.core.memory
		if x.spilled.size > 0 || !x.encoded.grow(capacity, memory, memory.Limit) {
			err := x.spillRecorded(part)
			if err == nil {
				return true
			}
			x.core.logSpillFailure(err)
			if !memory.makeRoom(func() bool { return x.encoded.grow(capacity, memory, responseOverdraft*memory.Limit) }) {
				x.core.troubles.Warn(x.core.log, "a response was sent but not stored", "The memory and the disk for bodies are used up.")
				return false
			}
		}
	}
	x.encoded.data = append(x.encoded.data, part...)
	return true
}

// spillRecorded moves to disk what is in memory of the body, and then part. A small buffer stays, to gather short writes.
func (x *Exchange) spillRecorded(part []byte) error {
	shared, limit := x.core.Shared, responseOverdraft*x.core.disk.Limit
	if shared.disk.Spent() { // the overdraft spares this response the wait, but slow clients must not use it up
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

// load brings a spilled body into memory until unload, to be judged and stored. It waits for its turn.
func (x *Exchange) load() (unload func()) {
	if x.spilled.size == 0 || x.overflow {
		return func() {}
	}
	encoded, spilled := x.encoded.data, x.spilled
	size := len(encoded) + int(spilled.size)
	leave, _ := x.core.loading.Enter(context.Background(), int64(size)) // that context never ends
	whole, restAt := make([]byte, size), x.bodyAt+int(spilled.size)
	copy(whole, encoded[:x.bodyAt])
	copy(whole[restAt:], encoded[x.bodyAt:])
	if _, err := io.ReadFull(spilled.body().Reader(), whole[x.bodyAt:restAt]); err != nil {
		x.core.logSpillFailure(err)
		x.overflow = true
		return leave
	}
	x.encoded.data, x.spilled = whole, spill{}
	return func() {
		x.encoded.data, x.spilled = encoded, spilled
		leave()
	}
}

// Recorded returns what is in memory of the body. While the exchange is being settled, that is all that was kept.
func (x *Exchange) Recorded() []byte {
	if x.overflow {
		return x.encoded.data[x.bodyAt:]
	}
	return x.encoded.data[x.bodyAt : x.bodyAt+int(x.size-x.spilled.size)]
}

// LargeResponse reports whether the recorded response counts against a budget.
func (x *Exchange) LargeResponse() bool { return x.size > smallBuffer }

// Settle records the outcome of a handler that has returned. piecemeal says
// that it was sending its body bit by bit. After an error the caller must get
// that refusal, or a broken connection, and not the end of the response.
func (x *Exchange) Settle(trailers []Field, piecemeal bool) error {
	if x.Missing() > 0 {
		return x.Run.Abandon(errors.New("the response was shorter than its Content-Length"))
	}
	if piecemeal && x.declared < 0 {
		// A handler that stops when told to ends its body cleanly, however little of it there is.
		if cause := x.Run.Interrupted(); cause != nil {
			return x.Run.Abandon(cause)
		}
	}
	for _, trailer := range trailers {
		if isNamed(trailer.Name, ReleaseHeader) {
			x.noteRelease(trailer.Values)
		}
	}
	unload := x.load()
	defer unload()
	var result []byte
	if x.overflow {
		result = encodeNotStored(x.status, x.header())
	} else {
		x.encoded.data = x.markCookies(x.core.appendTrailers(x.encoded.data, trailers))
		result = x.encoded.data
	}
	err := x.apply(x.outcome(), result)
	if err == nil {
		x.trace("executed", x.status)
	}
	return err
}

// SettleUnseen is Settle for a handler that has failed, and left its answer to middleware further out.
// Nothing says that it did nothing, so it counts as a server error, whose response cannot be replayed.
func (x *Exchange) SettleUnseen(header http.Header) error {
	x.core.warnUnseen.Do(func() {
		x.core.log.Warn("a handler's error was answered outside the guard, so its repeats get result-not-stored: put the middleware that renders errors after the guard")
	})
	x.RecordHead(0, header)
	if x.core.options.Strategy == Webhook {
		return x.apply(Release, nil)
	}
	return x.apply(failed, encodeNotStored(0, nil))
}

// Crashed settles a handler that has panicked. It gets a nil cause when the handler's goroutine is exiting.
func (x *Exchange) Crashed(cause any) error {
	if err, ok := cause.(error); ok && errors.Is(err, http.ErrAbortHandler) {
		// A proxy's way to say that its upstream went silent, and may be working still.
		return x.Run.Abandon(errors.New("the response was lost or cut off"))
	}
	x.core.log.Error("the handler panicked", "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
	return x.Run.Crash(errors.New("the handler panicked"))
}

func (x *Exchange) header() http.Header {
	header := make(http.Header, len(x.Fields))
	for _, field := range x.Fields {
		header[field.Name] = field.Values
	}
	return header
}
