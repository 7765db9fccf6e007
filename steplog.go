package idem

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/idem/idem/internal/deadline"
	"github.com/idem/idem/wire"
)

const (
	// stepLogDelay is how long a finished step waits before it is written to the log.
	// Most work is over by then, and needs no log.
	stepLogDelay = 50 * time.Millisecond
	// stepLogPageSize is the size past which entries go to another page. A larger entry has a page to itself.
	stepLogPageSize = 1 << 20

	// The kinds of entry in a page, which docs/format.md describes.
	entryFinished = 1
	entryUndone   = 2
)

// FinishedStep is a step of an operation that will not run again.
type FinishedStep struct {
	// Name is the step's name. A step inside another has both names, as in "pay/reserve".
	Name       string
	FinishedAt time.Time
}

// stepLog lists the finished steps of one operation, across all its attempts.
//
// What keeps a step from running twice is the step's own record. But those records cannot be listed, may be in
// another database, and cannot be kept longer once they are done. So the log has a copy of each result. That
// lets an operator see the steps, and lets a takeover keep them for as long as it keeps the operation.
//
// The log is a series of pages, numbered without a gap. Each page is a done record in the operation's store.
type stepLog struct {
	engine    *Engine
	operation ID
	origin    Owner
	// keepSteps is the longest time that the operation's record can live unless an attempt takes it over.
	keepSteps time.Duration

	writing  chan struct{} // holds a token while pages are written
	nextPage uint64        // guarded by writing

	mu        sync.Mutex
	entries   map[ID]*stepEntry // by the id of the step's record
	unwritten []stepEntry
	timer     *time.Timer
	closed    bool
}

type stepEntry struct {
	FinishedStep
	id     ID
	order  int
	undone bool
	// result is nil for a step of the present attempt, whose own record is certain to be there.
	result []byte
}

func newStepLog(e *Engine, operation ID, origin Owner, policy Policy) *stepLog {
	return &stepLog{
		engine: e, operation: operation, origin: origin, writing: make(chan struct{}, 1), entries: map[ID]*stepEntry{},
		keepSteps: addTimes(policy.keepUnfinished(), policy.Timeout+policy.Lease),
	}
}

// addTimes adds two durations, and stops at Forever.
func addTimes(a, b time.Duration) time.Duration { return a + min(b, Forever-a) }

// resultOf returns the result of a step that an earlier attempt has finished.
func (l *stepLog) resultOf(id ID) (result []byte, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := l.entries[id]
	if entry == nil || entry.result == nil {
		return nil, false
	}
	return entry.result, true
}

func (l *stepLog) isUndone(id ID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := l.entries[id]
	return entry != nil && entry.undone
}

// finishedSteps returns the steps that have not been undone, oldest first.
func (l *stepLog) finishedSteps() (steps []FinishedStep) {
	for _, entry := range l.sortedEntries() {
		if !entry.undone {
			steps = append(steps, entry.FinishedStep)
		}
	}
	return steps
}

func (l *stepLog) sortedEntries() []stepEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries := make([]stepEntry, 0, len(l.entries))
	for _, entry := range l.entries {
		entries = append(entries, *entry)
	}
	slices.SortFunc(entries, func(a, b stepEntry) int { return a.order - b.order })
	return entries
}

// put adds an entry, and reports whether it is news. Once a step is undone, its id stays undone.
func (l *stepLog) put(entry stepEntry) bool {
	known := l.entries[entry.id]
	if known != nil && (known.undone || !entry.undone) {
		return false
	}
	entry.order = len(l.entries)
	l.entries[entry.id] = &entry
	return true
}

// addFinished notes a step that has just finished, and has it written soon.
func (l *stepLog) addFinished(id ID, name string, result []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := stepEntry{FinishedStep: FinishedStep{note(name), time.Now()}, id: id}
	if l.closed || !l.put(entry) {
		return
	}
	entry.result = result
	l.unwritten = append(l.unwritten, entry)
	if l.timer == nil {
		l.timer = time.AfterFunc(stepLogDelay, l.flushInBackground)
	}
}

// addUndone notes steps that the work has undone. The caller flushes the log.
func (l *stepLog) addUndone(ids []ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range ids {
		entry := stepEntry{id: id, undone: true}
		if l.put(entry) {
			l.unwritten = append(l.unwritten, entry)
		}
	}
}

// close drops what has not been written, because the operation is over.
func (l *stepLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed, l.unwritten = true, nil
	l.stopTimer()
}

func (l *stepLog) stopTimer() {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}

func (l *stepLog) flushInBackground() {
	e := l.engine
	e.inFlight.Add(1) // so that a shutdown waits for the write
	defer e.leave()
	if err := l.flush(e.calls.Context(context.Background())); err != nil {
		_ = e.storeFailed(err) // that logs it, and the entries go with the next flush
	}
}

// lockWriting waits until nobody else writes pages. The caller must then call unlockWriting.
func (l *stepLog) lockWriting(ctx context.Context) error {
	select {
	case l.writing <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *stepLog) unlockWriting() { <-l.writing }

// hasPages reports whether a page has been written. The caller holds the writing lock, or has not shared the log yet.
func (l *stepLog) hasPages() bool { return l.nextPage > 0 }

// announce writes an empty page unless the log has one. Later attempts then
// know that the operation has steps, even if its process dies before it lists any.
func (l *stepLog) announce(ctx context.Context) error {
	if err := l.lockWriting(ctx); err != nil {
		return err
	}
	defer l.unlockWriting()
	if l.hasPages() {
		return nil
	}
	return l.writePage(ctx, nil)
}

// flush writes the entries that have not been written yet.
func (l *stepLog) flush(ctx context.Context) error {
	if err := l.lockWriting(ctx); err != nil {
		return err
	}
	defer l.unlockWriting()
	for {
		page, count := l.nextUnwrittenPage()
		if count == 0 {
			return nil
		}
		err := l.writePage(ctx, page)
		// A page that the store will never take is dropped. Its steps still have their own records.
		if err != nil && !errors.Is(err, ErrTooLarge) {
			return err
		}
		l.mu.Lock()
		l.unwritten = slices.Delete(l.unwritten, 0, min(count, len(l.unwritten)))
		l.mu.Unlock()
	}
}

// nextUnwrittenPage encodes as many unwritten entries as fit on one page.
func (l *stepLog) nextUnwrittenPage() (page []byte, count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopTimer()
	for _, entry := range l.unwritten {
		if count > 0 && len(page)+len(entry.result) > stepLogPageSize {
			break
		}
		page = entry.appendTo(page)
		count++
	}
	return page, count
}

// writePage stores a page under the first free number. Each try has an owner of its own, so a try whose
// reply was lost leaves an empty or a repeated page. Readers can take both.
func (l *stepLog) writePage(ctx context.Context, page []byte) error {
	e := l.engine
	// Pages are kept twice as long as they are needed, so that few takeovers have to copy them.
	keep := addTimes(l.keepSteps, l.keepSteps)
	for ; ; l.nextPage++ {
		req := l.pageRequest(l.nextPage)
		lease := Lease{ID: e.idOf(&req), Owner: newOwner(e.mark), For: rewriteLease, Keep: keep}
		winner, err := e.claim(ctx, Claim{Lease: lease, Meta: e.appendMeta(nil, &req, lease.ID, 1, rewriteLease, &metaFields{})})
		if err != nil {
			return err
		}
		if winner.Owner != lease.Owner {
			continue
		}
		l.nextPage++
		err = e.finish(ctx, Finish{ID: lease.ID, Owner: lease.Owner, State: Done, Result: page, Keep: keep})
		if !errors.Is(err, ErrNotOwner) {
			return err
		}
		return errors.New("a page of the step log was lost while it was written")
	}
}

func (l *stepLog) pageRequest(number uint64) Request {
	return Request{Strategy: strategyStepLog, Op: l.operation.String(), Scope: hex.EncodeToString(l.origin[:]), Key: strconv.FormatUint(number, 10)}
}

// read loads the pages from the given one on. It returns how long the page that expires first is still kept.
func (l *stepLog) read(ctx context.Context, firstPage uint64) (timeToLive time.Duration, err error) {
	timeToLive = Forever
	for l.nextPage = firstPage; ; l.nextPage++ {
		req := l.pageRequest(l.nextPage)
		record, err := l.engine.get(ctx, l.engine.idOf(&req))
		if err != nil || record.State == Absent {
			return timeToLive, err
		}
		if _, err := record.Info(); err != nil { // it may be encrypted under another key
			return 0, err
		}
		timeToLive = min(timeToLive, record.timeToLive())
		if err := l.load(record.Result); err != nil {
			return 0, err
		}
	}
}

// takeOver reads the log for a new attempt, and makes sure that the log outlives that attempt's record.
// If a page would expire first, it copies all entries to new pages. It returns the number of the first page to read from now on.
func (l *stepLog) takeOver(ctx context.Context, firstPage uint64) (uint64, error) {
	timeToLive, err := l.read(ctx, firstPage)
	if err != nil || timeToLive >= min(l.keepSteps, Forever/2) {
		return firstPage, err
	}
	firstPage, l.unwritten = l.nextPage, l.sortedEntries()
	_, err = l.engine.calls.Retry(ctx, deadline.FewTries, isDefinite, l.flush)
	return firstPage, err
}

func (entry *stepEntry) appendTo(page []byte) []byte {
	if entry.undone {
		return append(append(page, entryUndone), entry.id[:]...)
	}
	page = append(append(page, entryFinished), entry.id[:]...)
	page = wire.AppendUint(page, uint64(entry.FinishedAt.UnixMilli()))
	return wire.Append(wire.Append(page, entry.Name), entry.result)
}

// load adds the entries of one page.
func (l *stepLog) load(page []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	reader := wire.NewReader(page)
	for len(reader.Rest()) > 0 {
		kind := reader.Uint()
		entry := stepEntry{undone: kind == entryUndone}
		copy(entry.id[:], reader.Fixed(len(entry.id)))
		if kind == entryFinished {
			entry.FinishedAt = time.UnixMilli(int64(reader.Uint()))
			entry.Name, entry.result = reader.Text(), bytes.Clone(reader.Bytes())
		}
		if !reader.OK() || kind != entryFinished && kind != entryUndone {
			return errUnreadable("the list of its finished steps is damaged, or from a newer release")
		}
		l.put(entry)
	}
	return nil
}
