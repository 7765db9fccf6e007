package protosum_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/idem/idem/internal/testkit"
)

func FuzzSum(f *testing.F) {
	for seed := range uint64(8) {
		a, _ := writer{rand.New(rand.NewPCG(seed, 2)), rand.New(rand.NewPCG(1, 1))}.order(2)
		b, _ := writer{rand.New(rand.NewPCG(seed, 2)), rand.New(rand.NewPCG(2, 2))}.order(2)
		f.Add(a, b)
	}
	f.Fuzz(func(t *testing.T, a, b []byte) {
		first, second := orderType.New().Interface(), orderType.New().Interface()
		if proto.Unmarshal(a, first) != nil || proto.Unmarshal(b, second) != nil {
			t.Skip()
		}
		// proto.Equal takes -0 for 0, and compares the content of an Any as bytes.
		either := bytes.Join([][]byte{a, b}, nil)
		mayHaveNegativeZero, mayHaveKnownAny := bytes.Contains(either, []byte("\x00\x00\x00\x80")), bytes.Contains(either, []byte("sums.")) || bytes.Contains(either, []byte("google."))
		if same, match := proto.Equal(first, second), sum(first) == sum(second); same && !match && !mayHaveNegativeZero || match && !same && !mayHaveKnownAny {
			t.Fatalf("equal is %v and match is %v, for %v and %v", same, match, first, second)
		}
		want, restored := sum(first), orderType.New().Interface()
		testkit.Check(summer.Restore(restored))
		if !proto.Equal(restored, first) || sum(restored) != want {
			t.Fatalf("%v is restored as %v", first, restored)
		}
	})
}
