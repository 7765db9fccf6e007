package redisstore

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

// freshTime is how long a reading of the server's clock is carried forward.
const freshTime = time.Second

// clock is a reading of the server's clock, and when it arrived here.
type clock struct{ server, local time.Time }

func readClock(result rueidis.RedisResult) (clock, error) {
	parts, err := result.AsIntSlice()
	if err != nil || len(parts) != 2 {
		return clock{}, fmt.Errorf("read the clock: %w", err)
	}
	return clock{time.Unix(parts[0], 1000*parts[1]), time.Now()}, nil
}

// freshClaims remembers the claims that this process has won most recently. If the work finishes within freshTime, the
// record's final value is built here and swapped in. That costs the server's one thread a third less than
// building the value in Lua, which is what happens for a claim that has been forgotten.
type freshClaims [1 << 12]atomic.Pointer[freshClaim]

type freshClaim struct {
	call
	id    idem.ID
	value []byte
}

func (f *freshClaims) slot(owner idem.Owner) *atomic.Pointer[freshClaim] {
	return &f[int(binary.BigEndian.Uint16(owner[len(owner)-2:]))%len(f)]
}

func (f *freshClaims) remember(owner idem.Owner, claim *freshClaim) {
	if f != nil && len(claim.value) <= maxBatchedValue {
		f.slot(owner).Store(claim)
	}
}

// completion returns the swap that finishes a fresh claim as done, or nil.
func (f *freshClaims) completion(finish *idem.Finish) *call {
	if f == nil || finish.State != idem.Done {
		return nil
	}
	claim := f.slot(finish.Owner).Swap(nil)
	var row storekit.Row
	if claim == nil || decode(claim.value, &row) != nil || row.Owner != finish.Owner || claim.id != finish.ID {
		return nil
	}
	age := time.Since(claim.clock.local)
	if age > freshTime {
		return nil
	}
	row.State, row.Version, row.Result = idem.Done, row.Version+1, finish.Result
	row.ClaimedAt, row.LeaseUntil = claim.clock.server, claim.clock.server.Add(age+finish.Linger)
	row.ExpiresAt = row.LeaseUntil.Add(finish.Keep)
	claim.call = newSwap(claim.key, claim.value[ownerAt:timesAt], &row)
	return &claim.call
}
