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
	"github.com/idem/idem/internal/batch"
	"github.com/idem/idem/internal/lockqueue"
	"github.com/idem/idem/internal/remote"
	"github.com/idem/idem/internal/rules"
)

// table is a remote.Table.
type table struct {
	client   rueidis.Client
	lanes    lanes // only where the store has opened the client
	replicas int64
	notifier *lockqueue.Notifier
	index    index
	upkeep   *upkeep
	// These are nil for a cluster, where a batch would wait for its slowest node.
	// The client then coalesces the calls for each node by itself.
	reads, writes, locks *batch.Batcher[*call]
	fresh                *freshClaims
}

func newTable(client rueidis.Client, replicas int) *table {
	t := &table{client: client, replicas: int64(replicas), index: newIndex(client)}
	t.notifier, t.upkeep = lockqueue.NewNotifier(t.listen), newUpkeep(t)
	if client.Mode() != rueidis.ClientModeCluster {
		options := batch.Options{MaxSize: maxBatch, Workers: batchWorkers, Timeout: batchTime}
		t.reads, t.writes, t.locks = batch.New(options, t.readAll), batch.New(options, t.writeAll), batch.New(options, t.writeAll)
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

func (t *table) Insert(ctx context.Context, claim *idem.Claim) (created bool, row remote.Row, err error) {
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
	// A claim that may yet go in by a swap must keep its entry, which is pruned if it does not.
	if row, err = t.rowOfStart(ctx, claim.ID, reply); err == nil && row.Owner != claim.Owner && claim.Replace == (idem.Owner{}) && row.Live().State != idem.Absent {
		t.upkeep.forget(c.opens)
	}
	return false, row, err
}

func (t *table) Read(ctx context.Context, id idem.ID) (remote.Row, error) {
	reply, err := send(ctx, t.reads, t.readAll, &call{key: keyOf(&id)})
	if err != nil {
		return missing(id), fail(err)
	}
	return t.rowOfStart(ctx, id, reply)
}

func (t *table) ReadWhole(ctx context.Context, id idem.ID) (remote.Row, error) {
	reply, err := t.client.Do(ctx, t.client.B().Get().Key(keyOf(&id)).Build()).ToMessage()
	if rueidis.IsRedisNil(err) {
		return missing(id), nil
	} else if err != nil {
		return missing(id), fail(err)
	}
	return t.rowOf(ctx, id, reply)
}

func missing(id idem.ID) remote.Row { return remote.Row{Record: idem.Record{ID: id}} }

// rowOfStart is rowOf for the reply to readStart. Of a large record that is done, it finds out only the size.
func (t *table) rowOfStart(ctx context.Context, id idem.ID, reply rueidis.RedisMessage) (remote.Row, error) {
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
	if row.Live().State == idem.Absent { // its bars are needed to replace it
		return t.ReadWhole(ctx, id)
	}
	return row, nil
}

// rowOf decodes a value, and reads it again with the clock if it is not settled.
func (t *table) rowOf(ctx context.Context, id idem.ID, reply rueidis.RedisMessage) (row remote.Row, err error) {
	value, _ := reply.AsBytes() // anything else decodes as a bad format
	row.ID = id
	if err := decode(value, &row); err != nil || settled(&row) {
		return row, err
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
		if swapped, err := isOne(send(ctx, t.writes, t.writeAll, swap)); swapped || err != nil {
			return swapped, err
		}
	}
	args := [3]string{encodeUpdate(finish.Owner, finish.State, finish.Linger, finish.Keep), string(finish.Result)}
	return isOne(send(ctx, t.writes, t.writeAll, &call{key: keyOf(&finish.ID), script: updateScript, args: args}))
}

func (t *table) Swap(ctx context.Context, old, next *remote.Row) (bool, error) {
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

func newSwap(key string, identity []byte, next *remote.Row) call {
	swap := call{key: key, script: swapScript, args: [3]string{rueidis.BinaryString(identity)}}
	if next != nil {
		swap.args[1] = rueidis.BinaryString(encode(next))
		swap.args[2] = strconv.FormatInt(max(next.ExpiresAt.UnixMilli(), next.BarredUntil()), 10)
	}
	return swap
}

func isOne(reply rueidis.RedisMessage, err error) (bool, error) {
	if err != nil {
		return false, fail(err)
	}
	return reply.AsBool()
}

// Renew passes the queue, and does not wait for replicas: a renewal that a
// failover loses can only end a lease early.
func (t *table) Renew(ctx context.Context, leases []idem.Lease) (lost []idem.Lease, err error) {
	calls := make([]*call, len(leases))
	for i, lease := range leases {
		calls[i] = &call{key: keyOf(&lease.ID), script: updateScript, args: [3]string{encodeUpdate(lease.Owner, idem.Running, lease.For, lease.Keep)}}
	}
	t.write(ctx, calls, 0)
	for i, c := range calls {
		if renewed, failure := isOne(c.reply, c.err); failure != nil {
			err = rules.InDoubt(failure)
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

// fail puts an error into the terms of idem.Store.
func fail(err error) error {
	if err == nil {
		return nil
	}
	wrapped := fmt.Errorf("redis store: %w", err)
	dial, _ := errors.AsType[*net.OpError](err)
	switch {
	case hasPrefix(err, "OOM"):
		return rules.Unavailable("its memory is full", wrapped)
	case hasPrefix(err, "READONLY"):
		return rules.Unavailable("it is read-only", wrapped)
	case hasPrefix(err, "MISCONF"):
		return rules.Unavailable("it cannot write to its disk", wrapped)
	case hasPrefix(err, "LOADING", "CLUSTERDOWN", "MASTERDOWN", "NOREPLICAS", "BUSY"):
		return rules.Unavailable("it is not ready", wrapped)
	case hasPrefix(err, "NOPERM", "NOAUTH", "WRONGPASS"):
		return rules.Unavailable("it refused the command", wrapped)
	case hasPrefix(err, "BADLOCK"):
		return rules.Unavailable("it has a lock that this release cannot read", wrapped)
	case dial != nil && dial.Op == "dial":
		return rules.Unavailable("no connection to it can be had", wrapped)
	}
	return rules.NotSent(wrapped)
}
