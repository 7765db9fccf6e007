package idemprom

import (
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/idem/idem"
)

const (
	// maxSeries limits the number of series, even in a program that generates the names of its operations.
	maxSeries  = 2000
	otherRoute = "other"
)

type series struct{ route, strategy, outcome string }

// requestCounter counts requests. It finds an existing series without a lock. Adding a series is rare, and copies the map.
type requestCounter struct {
	vector *prometheus.CounterVec
	known  atomic.Pointer[map[series]prometheus.Counter]
	adding sync.Mutex
}

func newRequestCounter() *requestCounter {
	r := &requestCounter{vector: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "idem_requests_total", Help: "Protected requests, by outcome: executed, replayed or the code of a refusal.",
	}, []string{"route", "strategy", "outcome"})}
	r.known.Store(&map[series]prometheus.Counter{})
	return r
}

func (r *requestCounter) count(event *idem.Event) {
	name, known := series{event.Route, event.Strategy, event.Outcome}, *r.known.Load()
	counter := known[name]
	switch {
	case counter != nil:
	case len(known) >= maxSeries:
		counter = r.vector.WithLabelValues(otherRoute, name.strategy, name.outcome)
	default:
		counter = r.add(name)
	}
	counter.Inc()
}

func (r *requestCounter) add(name series) prometheus.Counter {
	r.adding.Lock()
	defer r.adding.Unlock()
	known := maps.Clone(*r.known.Load())
	known[name] = r.vector.WithLabelValues(strings.ToValidUTF8(name.route, "\uFFFD"), name.strategy, name.outcome)
	r.known.Store(&known)
	return known[name]
}
