package redisstore

import (
	"crypto/sha1"
	"encoding/hex"
)

type script struct{ source, sha string }

func newScript(source string) *script {
	sum := sha1.Sum([]byte(source)) // the name by which Redis knows it
	return &script{source, hex.EncodeToString(sum[:])}
}

// The scripts run on a full server too: work that was admitted must keep its
// lease and store its result. Times go to Redis through %d, which keeps all digits.

const readHead = `
local value = redis.call('GET', KEYS[1])
if not value then return 0 end
local format, state, owner, version, claimed, lease, expires, barred = struct.unpack('>BBc16I4I6I6I6I6', value)
`

const readClock = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if claimed == 0 then
	claimed = redis.call('PEXPIRETIME', KEYS[1]) - expires
	lease, expires = claimed + lease, claimed + expires
end
`

// readScript returns the value, the time, and the record's true times.
var readScript = newScript(`#!lua flags=no-writes` + readHead + readClock + `
return {value, now, claimed, lease, expires}`)

// updateScript takes the owner, the new state, the lease, the time to keep and the result.
var updateScript = newScript(`#!lua flags=allow-oom` + readHead + `
if format ~= 1 or owner ~= ARGV[1] or state % 2 == 0 then return 0 end` + readClock + `
local to = tonumber(ARGV[2])
if expires <= now or to == 1 and (state ~= 1 or lease <= now) then return 0 end
lease = now + ARGV[3]
expires = lease + ARGV[4]
redis.call('SET', KEYS[1], struct.pack('>BBc16I4I6I6I6', 1, to, owner, version + 1, claimed, lease, expires) .. string.sub(value, 41) .. ARGV[5],
	'PXAT', string.format('%d', math.max(expires, barred)))
return 1`)

// swapScript takes the owner and version that must be there, or nothing for no
// key, and then the new value and its expiry, or nothing to delete.
var swapScript = newScript(`#!lua flags=allow-oom
if redis.call('GETRANGE', KEYS[1], 2, 21) ~= ARGV[1] then return 0 end
if ARGV[2] then redis.call('SET', KEYS[1], ARGV[2], 'PXAT', ARGV[3]) else redis.call('DEL', KEYS[1]) end
return 1`)
