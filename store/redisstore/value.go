package redisstore

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

// A record is one Redis string. docs/format.md describes its layout, on which the scripts rely too.
//
// A claim is a plain SET, which cannot read the server's clock. So a claim writes its times as if it were made at
// the start of 1970. The first script that reads the record works out the true times from the key's expiry.
const (
	valueFormat = 1

	stateAt   = 1
	ownerAt   = 2
	versionAt = ownerAt + len(idem.Owner{})
	timesAt   = versionAt + 4 // the claim, the lease's end, the expiry and the last tombstone's end, of six bytes each
	headSize  = timesAt + 4*6

	keyPrefix = "idem:"
)

// keyOf returns the key of a record. It has no braces, so a cluster spreads the keys by their whole id.
func keyOf(id *idem.ID) string {
	var buf [len(keyPrefix) + 43]byte
	return string(base64.RawURLEncoding.AppendEncode(append(buf[:0], keyPrefix...), id[:]))
}

func idOf(key string) (id idem.ID, ok bool) {
	raw, err := base64.RawURLEncoding.DecodeString(key[min(len(key), len(keyPrefix)):])
	return id, err == nil && copy(id[:], raw) == len(id) && len(raw) == len(id)
}

func appendIdentity(dst []byte, row *storekit.Row) []byte {
	return binary.BigEndian.AppendUint32(append(dst, row.Owner[:]...), uint32(row.Version))
}

func encode(row *storekit.Row) []byte {
	value := make([]byte, 0, headSize+len(row.Tombstones)+len(row.Meta)+len(row.Result)+8)
	value = appendIdentity(append(value, valueFormat, byte(row.State)), row)
	for _, ms := range [...]int64{row.ClaimedAt.UnixMilli(), row.LeaseUntil.UnixMilli(), row.ExpiresAt.UnixMilli(), row.TombstonesEnd()} {
		value = appendMillis(value, ms)
	}
	return append(appendField(appendField(value, row.Tombstones), row.Meta), row.Result...)
}

// appendField appends a field behind its length.
func appendField(dst, field []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

// cutField takes what appendField wrote off the front of data. It reports false if data is too short.
func cutField(data []byte) (field, rest []byte, ok bool) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data)-n) {
		return nil, nil, false
	}
	end := n + int(size)
	return data[n:end:end], data[end:], true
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

// decode fills in all of the row but its ID and ReadAt. The row shares the memory of value.
func decode(value []byte, row *storekit.Row) error {
	if len(value) < headSize || value[0] != valueFormat {
		return storekit.Unavailable("it holds a record in a format that this release cannot read",
			fmt.Errorf("redis store: the value of %s does not have format %d: is this release of idem too old?", keyOf(&row.ID), valueFormat))
	}
	decodeHead(value, row)
	tombstones, rest, hasTombstones := cutField(value[headSize:])
	meta, result, hasMeta := cutField(rest)
	row.Tombstones, row.Meta, row.Result = tombstones, meta, result
	if !hasTombstones || !hasMeta || !row.TombstonesIntact() {
		return storekit.Unavailable("it holds a damaged record", fmt.Errorf("redis store: the value of %s is cut short", keyOf(&row.ID)))
	}
	return nil
}

func decodeHead(value []byte, row *storekit.Row) {
	row.Exists, row.State, row.Owner = true, idem.State(value[stateAt]), idem.Owner(value[ownerAt:])
	row.Version = int64(binary.BigEndian.Uint32(value[versionAt:]))
	row.ClaimedAt, row.LeaseUntil, row.ExpiresAt = timeAt(value, 0), timeAt(value, 1), timeAt(value, 2)
}

// needsNoClock reports whether a row is certainly live. That holds for a done record with no
// tombstones: its key expires together with the record, so Redis would have deleted an expired one.
func needsNoClock(row *storekit.Row) bool { return row.State == idem.Done && len(row.Tombstones) == 0 }
