package lockqueue

import (
	"errors"
	"reflect"
	"testing"

	"github.com/idem/idem/lock"
)

func FuzzBucketRoundTrip(f *testing.F) {
	f.Add(int64(1)<<50, int64(-1), int64(0), byte(7))
	f.Fuzz(func(t *testing.T, token, until, arrived int64, n byte) {
		want := bucket{token: token, written: until ^ arrived, streak: int64(n)}
		for i := range n % 8 {
			want.entries = append(want.entries, entry{lock.ID{n, i}, lock.Owner{15: i}, until + int64(i), arrived})
		}
		data := want.encode()
		if got, err := decode(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v and %v", got, err)
		}
		if got, err := decode(data[:len(data)-1]); !errors.Is(err, errFormat) {
			t.Fatalf("cut short, it gives %+v and %v", got, err)
		}
	})
}

func FuzzDamagedBucket(f *testing.F) {
	f.Add((&bucket{token: 300, entries: []entry{{expires: 9}, {arrived: 1 << 40}}}).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := decode(data)
		if err != nil {
			if !errors.Is(err, errFormat) || !reflect.DeepEqual(got, bucket{}) {
				t.Fatalf("got %+v with %v", got, err)
			}
			return
		}
		if again, err := decode(got.encode()); err != nil || !reflect.DeepEqual(again, got) || len(data) > 0 && data[0] != format {
			t.Fatalf("%+v is read back as %+v, with %v", got, again, err)
		}
	})
}
