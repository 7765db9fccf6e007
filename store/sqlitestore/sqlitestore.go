// Package sqlitestore keeps records in a SQLite file, in pure Go.
//
// Every acknowledged write has been synced to disk, so records survive a crash
// or a power cut. Concurrent writes share one sync. Processes on one host may
// share the file, which must be on a local disk.
package sqlitestore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
	"github.com/idem/idem/store/storekit/lockqueue"
)

const maxBatch = 256

// Store is an [idem.Store], and a [lock.Backend], in a SQLite file.
type Store struct {
	path           string
	writer, reader *conn
	inPlace        func() error
	writes, reads  *storekit.Batcher[*operation]
	locks          *lockqueue.Shared

	stopSweepers []func()
	close        func() error
}

var _ idem.Store = (*Store)(nil)

// operation is one call. It may be run again after its batch has been rolled back.
type operation struct {
	run func(c *conn, now int64) error
	err error
}

// Open opens the file at path, and creates it and its tables if need be. A
// damaged file, or one from a newer release, is refused and left as it is.
func Open(ctx context.Context, path string) (*Store, error) {
	if path == "" || path == ":memory:" {
		return nil, fmt.Errorf("open sqlite store: %q is not a file: give a path such as idem.db, or use the memory store", path)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, openError(path, err)
	}
	s := &Store{path: path}
	s.writer, err = openWriter(ctx, path)
	if err != nil {
		return nil, openError(path, err)
	}
	s.reader, err = connect(path)
	if err != nil {
		return nil, openError(path, errors.Join(err, s.writer.close()))
	}
	protectLog(path)
	s.inPlace = watchFiles(path)
	s.writes, s.reads = storekit.NewBatcher(storekit.BatchOptions{MaxSize: maxBatch}, s.commit), storekit.NewBatcher(storekit.BatchOptions{MaxSize: maxBatch}, s.read)
	s.locks = lockqueue.NewShared(&lockTable{Store: s})
	for sql, interval := range map[string]time.Duration{sweepDone: time.Second, sweepUnfinished: time.Minute, sweepTombstones: time.Minute} {
		stop := storekit.Every(ctx, interval, func(ctx context.Context) bool { return s.sweep(ctx, sql) })
		s.stopSweepers = append(s.stopSweepers, stop)
	}
	s.close = sync.OnceValue(func() error {
		s.stopSweeping()
		s.locks.Close()
		s.reads.Close()
		s.writes.Close()
		return s.fail(errors.Join(s.reader.close(), s.writer.close()))
	})
	return s, nil
}

func (s *Store) stopSweeping() {
	for _, stop := range s.stopSweepers {
		stop()
	}
}

// Close finishes the calls under way and closes the file. Shut the engine down first.
func (s *Store) Close() error { return s.close() }

// commit runs a batch in one transaction, and so with one sync.
func (s *Store) commit(ctx context.Context, ops []*operation) {
	err := s.writer.transaction(func() error {
		if err := s.inPlace(); err != nil {
			return err
		}
		now := time.Now().UnixMilli()
		for _, op := range ops {
			if err := op.run(s.writer, now); err != nil {
				return err
			}
		}
		return nil
	})
	// After a failure each operation is run alone. A bad one then fails by itself, and a replay still works on a full disk.
	if len(ops) > 1 && cause(err) != "" && !errors.Is(err, sqlite3.BUSY) {
		for alone := range slices.Chunk(ops, 1) {
			s.commit(ctx, alone)
		}
		return
	}
	for _, op := range ops {
		op.err = err
	}
}

// read runs a batch in one snapshot, because taking and dropping a snapshot's lock costs more than a look-up.
func (s *Store) read(_ context.Context, ops []*operation) {
	if len(ops) > 1 && s.reader.prepare(`BEGIN`).exec() == nil {
		defer s.reader.prepare(`COMMIT`).exec() //nolint:errcheck // nothing was written
	}
	now := time.Now().UnixMilli()
	for _, op := range ops {
		op.err = op.run(s.reader, now)
	}
}

// call runs one operation through a batcher. The operation may go on after ctx has ended, so run must not use its caller's slices.
func call[T any](ctx context.Context, s *Store, do func(context.Context, *operation) error, run func(*conn, int64) (T, error)) (T, error) {
	var answer struct {
		operation
		value T
	}
	answer.run = func(c *conn, now int64) (err error) {
		answer.value, err = run(c, now)
		return err
	}
	err := do(ctx, &answer.operation)
	if err == nil {
		err = answer.err
	}
	if err != nil {
		var zero T
		return zero, s.fail(err)
	}
	return answer.value, nil
}

// Claim implements [idem.Store].
func (s *Store) Claim(ctx context.Context, claim idem.Claim) (idem.Record, error) {
	claim.Meta = bytes.Clone(claim.Meta)
	limit := resultLimit(ctx)
	return recordOf(call(ctx, s, s.writes.Do, func(c *conn, now int64) (row, error) { return c.claim(&claim, now, limit) }))
}

// Get implements [idem.Store].
func (s *Store) Get(ctx context.Context, id idem.ID) (idem.Record, error) {
	limit := resultLimit(ctx)
	return recordOf(call(ctx, s, s.reads.Do, func(c *conn, now int64) (row, error) { return c.find(id, now, limit) }))
}

func recordOf(r row, err error) (idem.Record, error) {
	if r.deferred > 0 {
		return idem.Record{}, idem.DeferResult(r.deferred)
	}
	return r.Record, err
}

// Renew implements [idem.Store].
func (s *Store) Renew(ctx context.Context, leases []idem.Lease) ([]idem.Lease, error) {
	leases = slices.Clone(leases)
	return call(ctx, s, s.writes.DoFirst, func(c *conn, now int64) ([]idem.Lease, error) { return c.renew(leases, now) })
}

// Finish implements [idem.Store].
func (s *Store) Finish(ctx context.Context, finish idem.Finish) error {
	finish.Result = bytes.Clone(finish.Result)
	owned, err := call(ctx, s, s.writes.Do, func(c *conn, now int64) (bool, error) { return c.finish(&finish, now) })
	if err == nil && !owned {
		return idem.ErrNotOwner
	}
	return err
}

// List implements [idem.Store], in the order of claiming.
func (s *Store) List(ctx context.Context, query idem.Query) (idem.Page, error) {
	after, err := strconv.ParseInt(cmp.Or(query.After, "0"), 10, 64)
	if err != nil {
		return idem.Page{}, storekit.BadCursor(query)
	}
	if err := storekit.CheckQuery(query); err != nil {
		return idem.Page{}, err
	}
	return call(ctx, s, s.reads.Do, func(c *conn, now int64) (idem.Page, error) {
		return c.list(query.Unfinished, after, query.Limit, now)
	})
}

// sweep reports whether there may be more to delete.
func (s *Store) sweep(ctx context.Context, sql string) (more bool) {
	more, _ = call(ctx, s, s.writes.Do, func(c *conn, now int64) (bool, error) { return c.sweep(sql, now) })
	return more
}
