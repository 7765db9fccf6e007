package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
	"github.com/idem/idem/store/storekit/lockqueue"
)

// table is a storekit.Table.
type table struct {
	client   rueidis.Client
	lanes    lanes // only where the store has opened the client
	replicas int64
	notifier *lockqueue.Notifier
	index    index
	upkeep   *upkeep
	// The batchers and fresh are nil in a cluster, where a batch would have to wait for its slowest node.
	// There the client combines the calls to each node by itself.
	reads, writes, locks *storekit.Batcher[*call]
	fresh                *freshClaims
}

func newTable(client rueidis.Client, replicas int) *table {
	t := &table{client: client, replicas: int64(replicas), index: newIndex(client)}
	t.notifier, t.upkeep = lockqueue.NewNotifier(t.listen), newUpkeep(t)
	if client.Mode() != rueidis.ClientModeCluster {
		options := storekit.BatchOptions{MaxSize: maxBatch, Workers: batchWorkers, Timeout: batchTime}
		t.reads, t.writes, t.locks = storekit.NewBatcher(options, t.readAll), storekit.NewBatcher(options, t.writeAll), storekit.NewBatcher(options, t.writeAll)
		t.fresh = new(freshClaims)
	}
	return t
}

func (t *table) close() {
	t.notifier.Close()
	if t.reads != nil {
		t.locks.Close()
		t.reads.Close()
		t.writes.Close()
	}
	t.upkeep.close()
	t.lanes.close()
}

func (t *table) Insert(ctx context.Context, claim *idem.Claim) (created bool, row storekit.Row, err error) {
	lease := claim.For.Milliseconds()
	life := max(lease+claim.Keep.Milliseconds(), 1)
	row.Record = idem.Record{
		ID: claim.ID, State: idem.Running, Owner: claim.Owner, Meta: claim.Meta,
		ClaimedAt: time.UnixMilli(0), LeaseUntil: time.UnixMilli(lease), ExpiresAt: time.UnixMilli(life),
	}
	t.upkeep.start()
	c := &freshClaim{call: call{key: keyOf(&claim.ID), life: life, opens: entryOf(&claim.ID, &claim.Owner)}, id: claim.ID, value: encode(&row)}
	c.args[1] = rueidis.BinaryString(c.value)
	reply, err := send(ctx, t.writes, t.writeAll, &c.call)
	switch {
	case err == nil && c.created:
		t.fresh.remember(claim.Owner, c)
		return true, row, nil
	case hasPrefix(err, "OOM") && t.replicas == 0: // a full server refuses the command even for a key that it has
		if existing, readErr := t.Read(ctx, claim.ID); readErr == nil && existing.Exists {
			return false, existing, nil
		}
	}
	if err != nil {
		return false, row, fail(err)
	}
	row, err = t.rowOfStart(ctx, claim.ID, reply)
	// A claim that has lost for good no longer needs its entry in the index. One that may
	// still win by a swap keeps the entry, which is pruned later if the claim does not win.
	if err == nil && row.Owner != claim.Owner && claim.Replace == (idem.Owner{}) && row.Live().State != idem.Absent {
		t.upkeep.forget(c.opens)
	}
	return false, row, err
}

func (t *table) Read(ctx context.Context, id idem.ID) (storekit.Row, error) {
	reply, err := send(ctx, t.reads, t.readAll, &call{key: keyOf(&id)})
	if err != nil {
		return missing(id), fail(err)
	}
	return t.rowOfStart(ctx, id, reply)
}

func (t *table) ReadWhole(ctx context.Context, id idem.ID) (storekit.Row, error) {
	reply, err := t.client.Do(ctx, t.client.B().Get().Key(keyOf(&id)).Build()).ToMessage()
	if rueidis.IsRedisNil(err) {
		return missing(id), nil
	} else if err != nil {
		return missing(id), fail(err)
	}
	return t.rowOf(ctx, id, reply)
}

func missing(id idem.ID) storekit.Row { return storekit.Row{Record: idem.Record{ID: id}} }

// rowOfStart is rowOf for a reply to readStart, which may be only the start of a value. For a large
// record that is done, it returns the row without its result, and with the size in Deferred.
func (t *table) rowOfStart(ctx context.Context, id idem.ID, reply rueidis.RedisMessage) (storekit.Row, error) {
	start, _ := reply.AsBytes()
	switch {
	case len(start) == 0:
		return missing(id), nil
	case len(start) <= idem.LargeResult:
		return t.rowOf(ctx, id, reply)
	case start[0] != valueFormat || idem.State(start[stateAt]) != idem.Done:
		return t.ReadWhole(ctx, id)
	}
	results := t.do(ctx, t.client.B().Strlen().Key(keyOf(&id)).Build(), t.client.B().Time().Build())
	size, sizeErr := results[0].AsInt64()
	now, clockErr := readClock(results[1])
	if err := cmp.Or(sizeErr, clockErr); err != nil {
		return missing(id), fail(err)
	}
	row := missing(id)
	decodeHead(start, &row)
	row.ReadAt, row.Deferred = now.server, max(size, int64(len(start)))
	if row.Live().State == idem.Absent { // it has expired, and replacing it needs its tombstones
		return t.ReadWhole(ctx, id)
	}
	return row, nil
}

// rowOf decodes a value. If the row cannot be judged without the server's clock, it reads the value again together with the time.
func (t *table) rowOf(ctx context.Context, id idem.ID, reply rueidis.RedisMessage) (row storekit.Row, err error) {
	value, _ := reply.AsBytes() // anything else decodes as a bad format
	row.ID = id
	err = decode(value, &row)
	if err != nil {
		return row, err
	}
	if needsNoClock(&row) {
		row.ReadAt = row.LeaseUntil.Add(-time.Millisecond) // a time at which the record has not expired
		return row, nil
	}
	reply, err = t.readWithClock(ctx, keyOf(&id))
	row = missing(id)
	if err != nil || !reply.IsArray() {
		return row, fail(err)
	}
	fields, _ := reply.ToArray()
	value, _ = fields[0].AsBytes()
	err = decode(value, &row)
	for i, field := range []*time.Time{&row.ReadAt, &row.ClaimedAt, &row.LeaseUntil, &row.ExpiresAt} {
		ms, _ := fields[1+i].AsInt64()
		*field = time.UnixMilli(ms)
	}
	return row, err
}

func (t *table) Now(ctx context.Context) (time.Time, error) {
	read, err := readClock(t.client.Do(ctx, t.client.B().Time().Build()))
	return read.server, fail(err)
}

func (t *table) Update(ctx context.Context, finish *idem.Finish) (bool, error) {
	applied, err := t.update(ctx, finish)
	if applied && finish.State == idem.Done {
		t.upkeep.forget(entryOf(&finish.ID, &finish.Owner))
	}
	return applied, err
}

func (t *table) update(ctx context.Context, finish *idem.Finish) (bool, error) {
	if swap := t.fresh.completion(finish); swap != nil {
		swapped, err := isOne(send(ctx, t.writes, t.writeAll, swap))
		if swapped || err != nil {
			return swapped, err
		}
	}
	args := [3]string{encodeUpdate(finish.Owner, finish.State, finish.Linger, finish.Keep), string(finish.Result)}
	return isOne(send(ctx, t.writes, t.writeAll, &call{key: keyOf(&finish.ID), script: updateScript, args: args}))
}

func (t *table) Swap(ctx context.Context, old, next *storekit.Row) (bool, error) {
	var identity []byte
	if old.Exists {
		identity = appendIdentity(nil, old)
	}
	swap := newSwap(keyOf(&old.ID), identity, next)
	if next != nil && next.State == idem.Running {
		swap.opens = entryOf(&next.ID, &next.Owner)
	}
	swapped, err := isOne(send(ctx, t.writes, t.writeAll, &swap))
	if swapped && old.Exists && (next == nil || next.Owner != old.Owner || next.State == idem.Absent) {
		t.upkeep.forget(entryOf(&old.ID, &old.Owner))
	}
	return swapped, err
}

func newSwap(key string, identity []byte, next *storekit.Row) call {
	swap := call{key: key, script: swapScript, args: [3]string{rueidis.BinaryString(identity)}}
	if next != nil {
		swap.args[1] = rueidis.BinaryString(encode(next))
		swap.args[2] = strconv.FormatInt(max(next.ExpiresAt.UnixMilli(), next.TombstonesEnd()), 10)
	}
	return swap
}

func isOne(reply rueidis.RedisMessage, err error) (bool, error) {
	if err != nil {
		return false, fail(err)
	}
	return reply.AsBool()
}

// Renew bypasses the batchers' queue. It does not wait for replicas either, because
// a renewal that is lost in a failover can only end a lease early.
func (t *table) Renew(ctx context.Context, leases []idem.Lease) (lost []idem.Lease, err error) {
	calls := make([]*call, len(leases))
	for i, lease := range leases {
		calls[i] = &call{key: keyOf(&lease.ID), script: updateScript, args: [3]string{encodeUpdate(lease.Owner, idem.Running, lease.For, lease.Keep)}}
	}
	t.write(ctx, calls, 0)
	for i, c := range calls {
		if renewed, failure := isOne(c.reply, c.err); failure != nil {
			err = storekit.InDoubt(failure)
		} else if !renewed {
			lost = append(lost, leases[i])
		}
	}
	return lost, err
}

func hasPrefix(err error, prefixes ...string) bool {
	if err == nil {
		return false
	}
	refusal, ok := rueidis.IsRedisErr(err)
	return ok && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(refusal.Error(), prefix) })
}

// fail translates an error for [idem.Store]. It marks those that certainly changed nothing.
func fail(err error) error {
	if err == nil {
		return nil
	}
	wrapped := fmt.Errorf("redis store: %w", err)
	dial, _ := errors.AsType[*net.OpError](err)
	switch {
	case hasPrefix(err, "OOM"):
		return storekit.Unavailable("its memory is full", wrapped)
	case hasPrefix(err, "READONLY"):
		return storekit.Unavailable("it is read-only", wrapped)
	case hasPrefix(err, "MISCONF"):
		return storekit.Unavailable("it cannot write to its disk", wrapped)
	case hasPrefix(err, "LOADING", "CLUSTERDOWN", "MASTERDOWN", "NOREPLICAS", "BUSY"):
		return storekit.Unavailable("it is not ready", wrapped)
	case hasPrefix(err, "NOPERM", "NOAUTH", "WRONGPASS"):
		return storekit.Unavailable("it refused the command", wrapped)
	case hasPrefix(err, "BADLOCK"):
		return storekit.Unavailable("it has a lock that this release cannot read", wrapped)
	case dial != nil && dial.Op == "dial":
		return storekit.Unavailable("no connection to it can be had", wrapped)
	}
	return storekit.NotSent(wrapped)
}
