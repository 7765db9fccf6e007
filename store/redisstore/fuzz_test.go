package redisstore

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

func sameRow(a, b *storekit.Row) bool {
	return a.State == b.State && a.Owner == b.Owner && a.Version == b.Version &&
		a.ClaimedAt.Equal(b.ClaimedAt) && a.LeaseUntil.Equal(b.LeaseUntil) && a.ExpiresAt.Equal(b.ExpiresAt) &&
		bytes.Equal(a.Tombstones, b.Tombstones) && bytes.Equal(a.Meta, b.Meta) && bytes.Equal(a.Result, b.Result)
}

func FuzzValueRoundTrip(f *testing.F) {
	f.Add(byte(2), uint32(1<<31), uint64(1_800_000_000_000), []byte("meta"), []byte("result"), uint(47))
	f.Fuzz(func(t *testing.T, n byte, version uint32, millis uint64, meta, result []byte, cut uint) {
		at := func(shift int) time.Time { return time.UnixMilli(int64(millis >> shift % (1 << 48))) }
		want := storekit.Row{Version: int64(version), Tombstones: bytes.Repeat([]byte{n}, 24*int(n%8)), Record: idem.Record{
			ID: sha256.Sum256(meta), State: idem.State(n % 4), Owner: idem.Owner{15: n}, ClaimedAt: at(0), LeaseUntil: at(8), ExpiresAt: at(16), Meta: meta, Result: result,
		}}
		value := encode(&want)
		var got storekit.Row
		if err := decode(value, &got); err != nil || !got.Exists || !sameRow(&got, &want) {
			t.Fatalf("got %+v and %v", got, err)
		}
		if err := decode(value[:cut%uint(len(value)-len(result))], &got); !errors.Is(err, idem.ErrStoreUnavailable) {
			t.Fatalf("cut off before its result, it gives %v", err)
		}
		if id, ok := idOf(keyOf(&want.ID)); !ok || id != want.ID {
			t.Fatalf("its key gives the id %v", id)
		}
	})
}

func FuzzDamagedValue(f *testing.F) {
	f.Add(encode(&storekit.Row{Record: idem.Record{State: idem.Done, Meta: []byte("meta"), Result: []byte("result")}, Tombstones: make([]byte, 24)}))
	f.Add(append(encode(&storekit.Row{})[:headSize], 1, 0, 0)) // part of a tombstone
	f.Fuzz(func(t *testing.T, value []byte) {
		var row storekit.Row
		if err := decode(value, &row); err != nil {
			if !errors.Is(err, idem.ErrStoreUnavailable) {
				t.Fatalf("%v is no refusal", err)
			}
			return
		}
		var again storekit.Row
		if err := decode(encode(&row), &again); err != nil || !sameRow(&again, &row) || value[0] != valueFormat {
			t.Fatalf("%+v is read back as %+v, with %v", row, again, err)
		}
	})
}
