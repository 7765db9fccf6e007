package redisstore

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/idem/idem/lock"
)

const (
	// lockPrefix starts the key of every lock. It is also the channel for notifications and, outside a cluster, the key of the token counter.
	lockPrefix = "idem:lock"
	// tagEnd is where the hash tag ends in a lock's key. In a cluster, the key up to there names the lock's token counter.
	tagEnd = len(lockPrefix + ":{00}")
)

// appendLockKey appends a lock's key. The key's hash tag is the first six bits of the id, so a cluster has 64 token counters.
func appendLockKey(dst []byte, id *lock.ID) []byte {
	return hex.AppendEncode(append(hex.AppendEncode(append(dst, lockPrefix+":{"...), []byte{id[0] >> 2}), '}'), id[:])
}

// lockCall is a call with a buffer for its key and its encoded change, so that a call allocates nothing.
type lockCall struct {
	call
	buffer [128]byte
}

var lockCalls = sync.Pool{New: func() any { return new(lockCall) }}

// ChangeLock implements [lock.Backend].
func (s *Store) ChangeLock(ctx context.Context, change lock.Change) (outcome lock.Outcome, err error) {
	c, _ := lockCalls.Get().(*lockCall)
	key := appendLockKey(c.buffer[:0], &change.ID)
	c.key, c.script, c.args[0] = rueidis.BinaryString(key), lockScript, rueidis.BinaryString(appendChange(key[len(key):], &change))
	reply, err := send(ctx, s.table.locks, s.table.writeAll, &c.call)
	if err != nil { // the client may still be using the call, so it does not go back to the pool
		return outcome, fail(err)
	}
	lockCalls.Put(c)
	outcome.Token, err = reply.AsInt64()
	if outcome.Token < 0 { // see lockScript
		outcome.Held, outcome.Token = true, -1-outcome.Token
	}
	return outcome, fail(err)
}

// appendChange encodes a change in 57 bytes: its kind, the owner that renews or releases, the owner that acquires,
// Lease and Stay in milliseconds, and the time waited in microseconds.
func appendChange(dst []byte, change *lock.Change) []byte {
	kind, old := byte('r'), change.Release
	switch nobody := (lock.Owner{}); {
	case change.Renew != nobody:
		kind, old = 'k', change.Renew
	case change.Acquire != nobody && change.Release != nobody:
		kind = 'h'
	case change.Acquire != nobody:
		kind = 'a'
	}
	var waited time.Duration
	if !change.Since.IsZero() {
		waited = time.Since(change.Since)
	}
	encoded := append(append(append(dst, kind), old[:]...), change.Acquire[:]...)
	for _, n := range [...]int64{change.Lease.Milliseconds(), change.Stay.Milliseconds(), waited.Microseconds()} {
		encoded = binary.BigEndian.AppendUint64(encoded, uint64(n))
	}
	return encoded
}

// lockArguments returns the script's keys and arguments. The last key is the token counter. The changes are joined
// into one argument, which costs the server less than an argument for each.
func (t *table) lockArguments(keys, changes []string) (_, _ []string) {
	counter := lockPrefix
	if t.locks == nil { // a cluster, where a script has one change
		counter = keys[0][:tagEnd]
	}
	return append(keys, counter), []string{strings.Join(changes, "")}
}

// WatchLock implements [lock.Backend]. The first call subscribes to the channel idem:lock.
func (s *Store) WatchLock(id lock.ID, wake func(lock.Owner)) (stop func()) {
	return s.table.notifier.WatchLock(id, wake)
}

func (t *table) listen(ctx context.Context, notify func(lock.ID, lock.Owner)) {
	// Waiters also poll, so a server that forbids the channel only costs time.
	_ = t.client.Receive(ctx, t.client.B().Subscribe().Channel(lockPrefix).Build(), func(m rueidis.PubSubMessage) {
		var id lock.ID
		if text := []byte(m.Message); len(text) == tagEnd+2*len(id)+len(lock.Owner{}) {
			_, _ = hex.Decode(id[:], text[tagEnd:tagEnd+2*len(id)]) // anything else wakes nobody
			notify(id, lock.Owner(text[tagEnd+2*len(id):]))
		}
	})
}

// lockScript repeats the rules of package lockqueue in Lua, because a round trip between reading a lock and
// writing it would halve the speed. A test gives both the same random changes and compares the outcomes.
//
// A change is of kind k (keep, a renewal), r (release), a (acquire) or h (hand off, a release and an acquire).
// Its reply is the granted token, or 0 for none. If the owner that renewed or released was the holder, the reply is
// -1 minus that number. A lock's value is the holder's 16 bytes if nobody waits, or else the byte 1 and a list of entries.
var lockScript = newScript(1, `#!lua flags=allow-oom
local spread = unpack`+prelude+`
local keys, changes, micros, found = KEYS, ARGV[1], time[1] * 1000000 + time[2], call('MGET', spread(KEYS))
local firstToken = math.max(tonumber(found[#keys]) or 0, micros)
local token = firstToken

local function read(key, value)
	if not value then return {} end
	if #value == 16 then return {{owner = value, ends = call('PEXPIRETIME', key), arrived = 0}} end
	local entries = {}
	for at = 2, #value, 29 do
		local owner, ends, arrived = unpack('>c16I6I7', value, at)
		entries[#entries + 1] = {owner = owner, ends = ends, arrived = arrived}
	end
	return entries
end

local function write(key, entries)
	local parts, last = {'\1'}, 0
	for i, entry in ipairs(entries) do
		parts[i + 1], last = pack('>c16I6I7', entry.owner, entry.ends, entry.arrived), math.max(last, entry.ends)
	end
	if last == 0 then return call('DEL', key) end
	call('SET', key, #entries == 1 and entries[1].arrived == 0 and entries[1].owner or table.concat(parts), 'PXAT', ('%d'):format(last))
end

local function change(key, value, at)
	if value and #value ~= 16 and (value:byte() ~= 1 or #value % 29 ~= 1) then
		return redis.error_reply('BADLOCK the lock has a format that this release cannot read: upgrade idem')
	end
	local kind, old, new, lease, stay, waited = unpack('>c1c16c16I8I8I8', changes, at)
	local entries, granted, held, changed, released, mine, front = {}, 0
	for _, entry in ipairs(read(key, value)) do
		local keep = entry.ends > now
		if keep and entry.owner == old then
			held = entry.arrived == 0
			if kind ~= 'k' then
				keep, changed, released = false, true, true
			elseif held and entry.ends < now + lease then
				entry.ends, changed = now + lease, true
			end
		end
		if keep then
			entries[#entries + 1] = entry
			if entry.owner == new then mine = entry end
			if not front or entry.arrived < front.arrived then front = entry end
		end
	end
	if kind == 'a' or kind == 'h' then
		local queued = mine
		mine = mine or {owner = new, ends = 0, arrived = math.max(micros - waited, 1)}
		if not front or front == mine or mine.arrived < front.arrived then
			mine.ends = math.max(mine.arrived == 0 and mine.ends or 0, now + lease)
			token = token + 1
			mine.arrived, front, granted, changed = 0, mine, token, true
		elseif stay > 0 and mine.ends < now + stay / 2 then
			mine.ends, changed = now + stay, true
		end
		if not queued and mine.ends > 0 then entries[#entries + 1] = mine end
	end
	if changed then write(key, entries) end
	if released and front and front.arrived > 0 then redis.pcall('PUBLISH', '`+lockPrefix+`', key .. front.owner) end
	return held and -1 - granted or granted
end

-- The changes are concurrent, so the plain releases may go first, all at once.
local replies, freed, count = {}, {}, 0
for i = 1, #keys - 1 do
	local kind, old = unpack('c1c16', changes, 57 * i - 56)
	replies[i] = kind
	if kind == 'r' and found[i] == old then
		count = count + 1
		replies[i], freed[count] = -1, keys[i]
	end
end
if count > 0 then call('DEL', spread(freed)) end

local lastLease, leaseText
for i = 1, #keys - 1 do
	local kind, key, at = replies[i], keys[i], 57 * i - 56
	if kind == 'a' and not found[i] then
		local new, lease = unpack('>c16I8', changes, at + 17)
		if lease ~= lastLease then lastLease, leaseText = lease, ('%d'):format(lease) end
		local value = call('SET', key, new, 'NX', 'GET', 'PX', leaseText)
		if not value then token = token + 1 end
		replies[i] = value and change(key, value, at) or token
	elseif kind ~= -1 then
		replies[i] = change(key, call('GET', key), at)
	end
end
if token > firstToken then call('SET', keys[#keys], ('%d'):format(token)) end
return replies`)
