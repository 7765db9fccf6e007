package idemadmin

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/idem/idem"
)

const (
	historyMinutes = 60
	historySteps   = 60 // a window of n minutes then has steps of n seconds
)

// history counts the outcomes of each second of the last hour.
type history struct {
	since time.Time

	mu      sync.Mutex
	older   map[string]int64 // the sum of the seconds that have dropped out of the ring
	seconds [historyMinutes * 60]second
}

type second struct {
	number   int64 // seconds since history.since
	outcomes map[string]int64
}

func newHistory() *history { return &history{since: time.Now(), older: map[string]int64{}} }

func (h *history) now() int64 { return int64(time.Since(h.since) / time.Second) }

func (h *history) count(_ context.Context, event *idem.Event) {
	if event.Outcome == "" {
		return
	}
	now := h.now()
	h.mu.Lock()
	defer h.mu.Unlock()
	s := &h.seconds[now%int64(len(h.seconds))]
	if s.number != now || s.outcomes == nil {
		addTo(h.older, s.outcomes)
		*s = second{now, map[string]int64{}}
	}
	s.outcomes[event.Outcome]++
}

func addTo(sum, outcomes map[string]int64) {
	for outcome, count := range outcomes {
		sum[outcome] += count
	}
}

func (h *history) read(minutes int) (total map[string]int64, steps []Step) {
	length := int64(minutes)
	h.mu.Lock()
	defer h.mu.Unlock()
	first := (h.now()/length - historySteps + 1) * length
	for i := range int64(historySteps) {
		steps = append(steps, Step{h.since.Add(time.Duration(first+i*length) * time.Second).UTC(), map[string]int64{}})
	}
	total = maps.Clone(h.older)
	for _, s := range h.seconds {
		addTo(total, s.outcomes)
		if s.outcomes != nil && s.number >= first {
			addTo(steps[(s.number-first)/length].Outcomes, s.outcomes)
		}
	}
	return total, steps
}
