//go:build unix

package chaos_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// tally counts by kind, from many goroutines.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(kind string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[kind] += n
}

func (t *tally) addAll(other *tally) {
	for kind, n := range other.snapshot() {
		t.add(kind, n)
	}
}

func (t *tally) snapshot() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts)
}

func (t *tally) of(kind string) int { return t.snapshot()[kind] }

func (t *tally) total() (total int) {
	for _, n := range t.snapshot() {
		total += n
	}
	return total
}

func (t *tally) String() string {
	var parts []string
	counts := t.snapshot()
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(kind, " ", counts[kind]))
	}
	return fmt.Sprintf("%d (%s)", t.total(), strings.Join(parts, ", "))
}
