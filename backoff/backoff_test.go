package backoff_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem/backoff"
)

func ExampleExponential() {
	pauses := backoff.Exponential{First: time.Second, Longest: 5 * time.Second}
	fmt.Println(pauses.Pause(1), pauses.Pause(2), pauses.Pause(3), pauses.Pause(4))
	// Output: 1s 2s 4s 5s
}

func TestPauseStaysInBounds(t *testing.T) {
	for _, c := range []struct {
		first, longest time.Duration
		failures       int
		want           time.Duration
	}{
		{time.Second, time.Minute, 0, time.Second},
		{time.Second, time.Minute, math.MaxInt, time.Minute},
		{time.Hour, math.MaxInt64, 40, math.MaxInt64},
		{time.Minute, time.Second, 1, time.Second},
		{-time.Second, time.Minute, 35, 0},
		{time.Second, -time.Minute, 1, 0},
	} {
		if got := (backoff.Exponential{First: c.first, Longest: c.longest}).Pause(c.failures); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestJitterShortensByItsShareAtMost(t *testing.T) {
	pauses := backoff.Exponential{First: time.Second, Longest: time.Minute, Jitter: 0.25}
	shortest, longest := time.Hour, time.Duration(0)
	for range 1000 {
		pause := pauses.Pause(3)
		shortest, longest = min(shortest, pause), max(longest, pause)
	}
	if shortest < 3*time.Second || longest > 4*time.Second || longest-shortest < time.Second/2 {
		t.Errorf("the pauses range from %v to %v", shortest, longest)
	}
}

func TestSleepEndsWhenStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		first := backoff.Sleep(ctx.Done(), 2*time.Second)
		second := backoff.Sleep(ctx.Done(), 2*time.Second)
		if !first || second || time.Since(start) != 3*time.Second {
			t.Errorf("got %v and %v after %v", first, second, time.Since(start))
		}
	})
}
