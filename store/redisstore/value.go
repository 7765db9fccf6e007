package redisstore

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/remote"
	"github.com/idem/idem/internal/rules"
	"github.com/idem/idem/internal/wire"
)

// A record is one string, laid out as docs/format.md describes, which the
// scripts rely on too. A claim is a plain SET, which cannot read the server's
// clock. So it writes its times as if it were the year 1970, and they are set
// right from the key's expiry by the first script that meets them.
const (
	valueFormat = 1

	stateAt   = 1
	ownerAt   = 2
	versionAt = ownerAt + len(idem.Owner{})
	timesAt   = versionAt + 4 // claimed, lease, expiry and bars, of six bytes each
	headSize  = timesAt + 4*6

	keyPrefix = "idem:"
)

// keyOf has no braces, so a cluster spreads the keys by the whole id.
func keyOf(id *idem.ID) string {
	var buf [len(keyPrefix) + 43]byte
	return string(base64.RawURLEncoding.AppendEncode(append(buf[:0], keyPrefix...), id[:]))
}

func idOf(key string) (id idem.ID, ok bool) {
	raw, err := base64.RawURLEncoding.DecodeString(key[min(len(key), len(keyPrefix)):])
	return id, err == nil && copy(id[:], raw) == len(id) && len(raw) == len(id)
}

func appendIdentity(dst []byte, row *remote.Row) []byte {
	return binary.BigEndian.AppendUint32(append(dst, row.Owner[:]...), uint32(row.Version))
}

func encode(row *remote.Row) []byte {
	value := make([]byte, 0, headSize+len(row.Bars)+len(row.Meta)+len(row.Result)+8)
	value = appendIdentity(append(value, valueFormat, byte(row.State)), row)
	for _, ms := range [...]int64{row.ClaimedAt.UnixMilli(), row.LeaseUntil.UnixMilli(), row.ExpiresAt.UnixMilli(), row.BarredUntil()} {
		value = appendMillis(value, ms)
	}
	return append(wire.Append(wire.Append(value, row.Bars), row.Meta), row.Result...)
}

func appendMillis(dst []byte, ms int64) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(dst, uint16(ms>>32)), uint32(ms))
}

func encodeUpdate(owner idem.Owner, state idem.State, lease, keep time.Duration) string {
	var buf [32]byte
	arg := append(append(buf[:0], owner[:]...), byte(state))
	return string(appendMillis(appendMillis(arg, lease.Milliseconds()), keep.Milliseconds()))
}

func timeAt(value []byte, n int) time.Time {
	field := value[timesAt+6*n:]
	return time.UnixMilli(int64(binary.BigEndian.Uint16(field))<<32 | int64(binary.BigEndian.Uint32(field[2:])))
}

// decode leaves ReadAt alone. The row shares value's memory.
func decode(value []byte, row *remote.Row) error {
	if len(value) < headSize || value[0] != valueFormat {
		return rules.Unavailable("it holds a record in a format that this release cannot read",
			fmt.Errorf("redis store: the value of %s does not have format %d: is this release of idem too old?", keyOf(&row.ID), valueFormat))
	}
	decodeHead(value, row)
	reader := wire.NewReader(value[headSize:])
	if row.Bars, row.Meta, row.Result = reader.Bytes(), reader.Bytes(), reader.Rest(); !reader.OK() || !row.WholeBars() {
		return rules.Unavailable("it holds a damaged record", fmt.Errorf("redis store: the value of %s is cut short", keyOf(&row.ID)))
	}
	return nil
}

func decodeHead(value []byte, row *remote.Row) {
	row.Exists, row.State, row.Owner = true, idem.State(value[stateAt]), idem.Owner(value[ownerAt:])
	row.Version = int64(binary.BigEndian.Uint32(value[versionAt:]))
	row.ClaimedAt, row.LeaseUntil, row.ExpiresAt = timeAt(value, 0), timeAt(value, 1), timeAt(value, 2)
}

// settled reports whether a row can be judged without the server's clock: it is
// done, and nothing but its own expiry keeps its key alive.
func settled(row *remote.Row) bool {
	if row.State != idem.Done || len(row.Bars) > 0 {
		return false
	}
	row.ReadAt = row.LeaseUntil.Add(-time.Millisecond)
	return true
}
