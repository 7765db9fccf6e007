package redisstore

import (
	"crypto/sha1"
	"encoding/hex"
)

type script struct {
	source, sha string
	argsPerKey  int
}

func newScript(argsPerKey int, source string) *script {
	sum := sha1.Sum([]byte(source)) // the name by which Redis knows it
	return &script{source, hex.EncodeToString(sum[:]), argsPerKey}
}

// The scripts run on a full server too: work that was admitted must keep its
// lease and store its result. Times go to Redis through %d, which keeps all digits.

// trueTimes works out the true times of a claim, which was written without the server's clock.
const trueTimes = `
if claimed == 0 then
	claimed = call('PEXPIRETIME', key) - expires
	lease, expires = claimed + lease, claimed + expires
end
`

const prelude = `
local call, pack, unpack = redis.call, struct.pack, struct.unpack
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
`

// readScript returns the value, the time, and the record's true times.
var readScript = newScript(0, `#!lua flags=no-writes`+prelude+`
local key = KEYS[1]
local value = call('GET', key)
if not value then return 0 end
local claimed, lease, expires = unpack('>I6I6I6', value, 23)`+trueTimes+`
return {value, now, claimed, lease, expires}`)

// updateScript takes for each key what encodeUpdate writes and the result, and
// returns a 1 or a 0 for each. A key that holds something else fails alone.
var updateScript = newScript(2, `#!lua flags=allow-oom`+prelude+`
local applied = {}
for i, key in ipairs(KEYS) do
	applied[i] = 0
	local value = redis.pcall('GET', key)
	if type(value) == 'string' and #value > 46 then
		local format, state, owner, version, claimed, lease, expires, barred = unpack('>BBc16I4I6I6I6I6', value)
		local sender, to, newLease, keep = unpack('>c16BI6I6', ARGV[2 * i - 1])
		if format == 1 and owner == sender and state % 2 == 1 then`+trueTimes+`
			if expires > now and (to ~= 1 or state == 1 and lease > now) then
				lease = now + newLease
				expires = lease + keep
				call('SET', key, pack('>BBc16I4I6I6I6', 1, to, owner, version + 1, claimed, lease, expires) .. value:sub(41) .. ARGV[2 * i],
					'PXAT', ('%d'):format(barred > expires and barred or expires))
				applied[i] = 1
			end
		end
	end
end
return applied`)

// swapScript takes for each key the owner and version that must be there, or nothing
// for no key, and then the new value, or nothing to delete, and its expiry.
var swapScript = newScript(3, `#!lua flags=allow-oom
local call, try, keys, args, swapped = redis.call, redis.pcall, KEYS, ARGV, {}
for i = 1, #keys do
	local key, value = keys[i], args[3 * i - 1]
	swapped[i] = 0
	if try('GETRANGE', key, '2', '21') == args[3 * i - 2] then
		if value == '' then call('DEL', key) else call('SET', key, value, 'PXAT', args[3 * i]) end
		swapped[i] = 1
	end
end
return swapped`)
