//go:build unix

package main

func memoryRows() []row {
	first := standardLoad()
	first.count = 1_024_000
	// Retries of the latest requests, on the store that a round of first requests leaves.
	replay := first
	replay.count, replay.keys, replay.stored = 3_200_000, 6_400, first.count
	empty := replay
	empty.stored = 0
	// Repeats that come so late that idem no longer remembers their bytes.
	late := empty
	late.count, late.keys = first.count, first.count
	alone := func(l load) load {
		l.callers, l.count = 1, l.count/2
		return l
	}
	// The peer's time swings with its collections, so this row takes more rounds.
	firstRow := overheadRow("memory/first", 2, first, inNetHTTP)
	firstRow.rounds = 7
	return []row{
		firstRow,
		overheadRow("memory/replay", 2, replay, inNetHTTP),
		overheadRow("empty/memory/replay", 0, empty, inNetHTTP),
		overheadRow("late/memory/replay", 0, late, inNetHTTP),
		overheadRow("one-caller/memory/first", 0.9, alone(first), inNetHTTP),
		overheadRow("one-caller/memory/replay", 0.9, alone(replay), inNetHTTP),
	}
}

// overheadRow compares what each middleware adds to its own framework's bare handler.
func overheadRow(name string, target float64, l load, in framework) row {
	return row{
		name: name, unit: "ns/op", lowerWins: true, target: target,
		idem: isolated(name+" idem", func() float64 { return in.overhead(l) }),
		peer: isolated(name+" peer", func() float64 {
			bareTime := 1e9 / l.rate(fiberSide())
			return 1e9/l.rate(guardedFiber()) - bareTime
		}),
	}
}
