// Package idemprom gives Prometheus the metrics of engines and lockers.
package idemprom

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/cached"
	"github.com/idem/idem/internal/census"
)

var (
	storeUp       = prometheus.NewDesc("idem_store_up", "Whether the store answered when its records were last counted.", nil, nil)
	running       = prometheus.NewDesc("idem_running_records", "Records in the store whose work is running, on any instance.", nil, nil)
	unknown       = prometheus.NewDesc("idem_unknown_records", "Records in the store whose outcome is unknown, from any instance.", nil, nil)
	inFlight      = prometheus.NewDesc("idem_requests_in_flight", "Protected requests that are running, waiting or being recorded.", nil, nil)
	pendingWrites = prometheus.NewDesc("idem_pending_writes", "Writes that the store has not taken, and that are retried in the background.", nil, nil)
)

// recountTime is how long a count of records is reused, so that frequent scrapes do not load the store.
const recountTime = time.Second

type collector struct {
	engines    []*idem.Engine
	counts     []*cached.Value[census.Count]
	requests   *requestCounter
	waits      prometheus.Histogram
	storeTimes *prometheus.HistogramVec
	failures   *prometheus.CounterVec
}

// New starts to observe the engines, and returns the collector of their metrics. A registry takes only
// one such collector, so pass all engines of the process, including the engine of package idemsql.
func New(engines ...*idem.Engine) prometheus.Collector {
	c := &collector{
		engines: engines, requests: newRequestCounter(),
		waits: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "idem_wait_seconds", Help: "How long duplicates waited for a running request.", Buckets: waitBuckets(),
		}),
		storeTimes: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "idem_store_call_seconds", Help: "How long calls to the store took.",
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5},
		}, []string{"call"}),
		failures: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "idem_store_failures_total", Help: "Calls that the store failed."}, []string{"call"}),
	}
	observer := idem.Observer{Leave: c.leave, StoreCall: c.storeObserver()}
	for _, engine := range engines {
		engine.Observe(observer)
		if engine.Store() != nil {
			c.counts = append(c.counts, &cached.Value[census.Count]{Load: func() (census.Count, error) { return census.Take(context.Background(), engine) }})
		}
	}
	return c
}

func waitBuckets() []float64 {
	return []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}
}

func (c *collector) leave(_ context.Context, event *idem.Event) {
	if event.Outcome != "" {
		c.requests.count(event)
	}
	if event.Waited > 0 {
		c.waits.Observe(event.Waited.Seconds())
	}
}

func (c *collector) storeObserver() func(string, time.Duration, bool) {
	times := map[string]prometheus.Observer{}
	for _, call := range []string{"claim", "get", "renew", "finish"} {
		times[call] = c.storeTimes.WithLabelValues(call)
		c.failures.WithLabelValues(call) // so that the first failure is an increase
	}
	return func(call string, took time.Duration, failed bool) {
		times[call].Observe(took.Seconds())
		if failed {
			c.failures.WithLabelValues(call).Inc()
		}
	}
}

func (c *collector) parts() []prometheus.Collector {
	return []prometheus.Collector{c.requests.vector, c.waits, c.storeTimes, c.failures}
}

func (c *collector) Describe(to chan<- *prometheus.Desc) {
	for _, part := range c.parts() {
		part.Describe(to)
	}
	for _, desc := range []*prometheus.Desc{storeUp, running, unknown, inFlight, pendingWrites} {
		to <- desc
	}
}

func (c *collector) Collect(to chan<- prometheus.Metric) {
	for _, part := range c.parts() {
		part.Collect(to)
	}
	gauge := func(desc *prometheus.Desc, value int64) {
		to <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value))
	}
	var load idem.Load
	for _, engine := range c.engines {
		own := engine.Load()
		load.InFlight, load.PendingWrites = load.InFlight+own.InFlight, load.PendingWrites+own.PendingWrites
	}
	gauge(inFlight, load.InFlight)
	gauge(pendingWrites, load.PendingWrites)
	if len(c.counts) == 0 {
		return
	}
	var total census.Count
	for _, latest := range c.counts {
		count, err := latest.Reload(recountTime)
		if err != nil { // the counts are left out, since a zero would say that everything is settled
			gauge(storeUp, 0)
			return
		}
		total.Running, total.Unknown = total.Running+count.Running, total.Unknown+count.Unknown
	}
	gauge(storeUp, 1)
	gauge(running, int64(total.Running))
	gauge(unknown, int64(total.Unknown))
}
