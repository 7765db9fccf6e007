package redisstore

import (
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
	"github.com/idem/idem/internal/remote"
	"github.com/idem/idem/internal/rules"
)

// table is a remote.Table. The client coalesces concurrent calls by itself.
type table struct {
	client   rueidis.Client
	replicas int64
}

func (t *table) Insert(ctx context.Context, claim *idem.Claim) (created bool, row remote.Row, err error) {
	lease := claim.For.Milliseconds()
	life := max(lease+claim.Keep.Milliseconds(), 1)
	row.Record = idem.Record{
		ID: claim.ID, State: idem.Running, Owner: claim.Owner, Meta: claim.Meta,
		ClaimedAt: time.UnixMilli(0), LeaseUntil: time.UnixMilli(lease), ExpiresAt: time.UnixMilli(life),
	}
	key := keyOf(&claim.ID)
	reply, err := t.write(ctx, key, t.client.B().Set().Key(key).Value(rueidis.BinaryString(encode(&row))).Nx().Get().PxMilliseconds(life).Build())
	switch {
	case rueidis.IsRedisNil(err):
		return true, row, nil
	case hasPrefix(err, "OOM") && t.replicas == 0: // a full server refuses the command even for a key that it has
		if existing, readErr := t.Read(ctx, claim.ID); readErr == nil && existing.Exists {
			return false, existing, nil
		}
	}
	if err != nil {
		return false, row, fail(err)
	}
	row, err = t.rowOf(ctx, claim.ID, reply)
	return false, row, err
}

func (t *table) Read(ctx context.Context, id idem.ID) (row remote.Row, err error) {
	reply, err := t.client.Do(ctx, t.client.B().Get().Key(keyOf(&id)).Build()).ToMessage()
	if row.ID = id; rueidis.IsRedisNil(err) {
		return row, nil
	} else if err != nil {
		return row, fail(err)
	}
	return t.rowOf(ctx, id, reply)
}

// rowOf decodes a value, and reads it again with the clock if it is not settled.
func (t *table) rowOf(ctx context.Context, id idem.ID, reply rueidis.RedisMessage) (row remote.Row, err error) {
	value, _ := reply.AsBytes() // anything else decodes as a bad format
	row.ID = id
	if err := decode(value, &row); err != nil || settled(&row) {
		return row, err
	}
	reply, err = t.eval(readScript, keyOf(&id), nil, func(command rueidis.Completed) (rueidis.RedisMessage, error) {
		return t.client.Do(ctx, command).ToMessage()
	})
	row = remote.Row{Record: idem.Record{ID: id}}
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
	parts, err := t.client.Do(ctx, t.client.B().Time().Build()).AsIntSlice()
	if err != nil || len(parts) != 2 {
		return time.Time{}, fail(fmt.Errorf("read the clock: %w", err))
	}
	return time.Unix(parts[0], 1000*parts[1]), nil
}

func updateArgs(owner idem.Owner, state idem.State, lease, keep time.Duration, result []byte) []string {
	return []string{string(owner[:]), strconv.Itoa(int(state)), strconv.FormatInt(lease.Milliseconds(), 10), strconv.FormatInt(keep.Milliseconds(), 10), string(result)}
}

func (t *table) Update(ctx context.Context, finish *idem.Finish) (bool, error) {
	return t.change(ctx, updateScript, &finish.ID, updateArgs(finish.Owner, finish.State, finish.Linger, finish.Keep, finish.Result))
}

func (t *table) Swap(ctx context.Context, old, next *remote.Row) (bool, error) {
	args := []string{""}
	if old.Exists {
		args[0] = string(appendIdentity(nil, old))
	}
	if next != nil {
		args = append(args, string(encode(next)), strconv.FormatInt(max(next.ExpiresAt.UnixMilli(), next.BarredUntil()), 10))
	}
	return t.change(ctx, swapScript, &old.ID, args)
}

// Renew does not wait for replicas: a renewal that a failover loses can only end a lease early.
func (t *table) Renew(ctx context.Context, leases []idem.Lease) (lost []idem.Lease, err error) {
	commands := make(rueidis.Commands, len(leases))
	for i, lease := range leases {
		// By its source, since renewals are too rare for the cache to matter.
		commands[i] = t.client.B().Eval().Script(updateScript.source).Numkeys(1).Key(keyOf(&lease.ID)).
			Arg(updateArgs(lease.Owner, idem.Running, lease.For, lease.Keep, nil)...).Build()
	}
	for i, result := range t.client.DoMulti(ctx, commands...) {
		if renewed, failure := result.AsBool(); failure != nil {
			err = failure
		} else if !renewed {
			lost = append(lost, leases[i])
		}
	}
	return lost, remote.InDoubt(fail(err))
}

func (t *table) change(ctx context.Context, s *script, id *idem.ID, args []string) (bool, error) {
	key := keyOf(id)
	reply, err := t.eval(s, key, args, func(command rueidis.Completed) (rueidis.RedisMessage, error) { return t.write(ctx, key, command) })
	if err != nil {
		return false, fail(err)
	}
	return reply.AsBool()
}

// eval sends the script's source only to a server that has forgotten it.
func (t *table) eval(s *script, key string, args []string, send func(rueidis.Completed) (rueidis.RedisMessage, error)) (rueidis.RedisMessage, error) {
	reply, err := send(t.client.B().Evalsha().Sha1(s.sha).Numkeys(1).Key(key).Arg(args...).Build())
	if hasPrefix(err, "NOSCRIPT") {
		return send(t.client.B().Eval().Script(s.source).Numkeys(1).Key(key).Arg(args...).Build())
	}
	return reply, err
}

// replicaTime leaves room within the engine's time for one call.
const replicaTime = 1500 * time.Millisecond

// write waits for replicas if it must. WAIT covers only what its own connection
// wrote, and a repeated call writes nothing. So a marker is written first, which
// the replicas get after whatever the command found.
func (t *table) write(ctx context.Context, key string, command rueidis.Completed) (rueidis.RedisMessage, error) {
	if t.replicas == 0 {
		return t.client.Do(ctx, command).ToMessage()
	}
	results := t.client.DoMulti(ctx, command,
		t.client.B().Set().Key("{"+key+"}").Value("").PxMilliseconds(1000).Build(),
		t.client.B().Wait().Numreplicas(t.replicas).Timeout(replicaTime.Milliseconds()).Build())
	reply, err := results[0].ToMessage()
	if err != nil && !rueidis.IsRedisNil(err) {
		return reply, err
	}
	reached, waitErr := results[2].AsInt64()
	if waitErr = errors.Join(results[1].Error(), waitErr); waitErr == nil && reached < t.replicas {
		waitErr = fmt.Errorf("the write reached %d of %d replicas in time", reached, t.replicas)
	}
	if waitErr != nil {
		return reply, remote.InDoubt(waitErr)
	}
	return reply, err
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
	case dial != nil && dial.Op == "dial":
		return rules.Unavailable("no connection to it can be had", wrapped)
	}
	return wrapped
}
