package idem

import (
	"sync"
	"sync/atomic"
)

const laneCount = 32

// lanes hold what an engine has in flight. A core keeps to one lane as far as
// it can, so that cores do not fight over a counter and a lock.
type lanes [laneCount]lane

type lane struct {
	// inFlight counts the calls of Begin and the unfinished Runs.
	inFlight atomic.Int64
	mu       sync.Mutex
	runs     []*Run
	_        [88]byte // two cache lines each
}

// workspace is what one call of Begin borrows. A pool gives a core the same one again.
type workspace struct {
	lane int
	meta []byte
}

var (
	nextLane   atomic.Uint32
	workspaces = sync.Pool{New: func() any { return &workspace{lane: int(nextLane.Add(1) % laneCount)} }}
)

func (ls *lanes) inFlight() (total int64) {
	for i := range ls {
		total += ls[i].inFlight.Load()
	}
	return total
}

// each calls visit under the lock that guards the Run.
func (ls *lanes) each(visit func(*Run)) {
	for i := range ls {
		l := &ls[i]
		l.mu.Lock()
		for _, run := range l.runs {
			visit(run)
		}
		l.mu.Unlock()
	}
}

func (l *lane) add(run *Run) {
	l.mu.Lock()
	run.slot = int32(len(l.runs))
	l.runs = append(l.runs, run)
	l.mu.Unlock()
}

func (l *lane) remove(run *Run) {
	l.mu.Lock()
	last := len(l.runs) - 1
	moved := l.runs[last]
	l.runs[run.slot], moved.slot = moved, run.slot
	l.runs[last] = nil
	l.runs = l.runs[:last]
	l.mu.Unlock()
}
