package idemprom

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/idem/idem"
	"github.com/idem/idem/lock"
)

type lockCollector struct {
	waits  *prometheus.HistogramVec
	losses prometheus.Counter
}

// NewLocks starts to observe the lockers, and returns the collector of their metrics. As with [New], a registry takes only one.
func NewLocks(lockers ...*lock.Locker) prometheus.Collector {
	c := &lockCollector{
		waits: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "idem_lock_wait_seconds", Help: "How long callers waited for a lock, by outcome: granted, cancelled or the code of a refusal.", Buckets: waitBuckets(),
		}, []string{"outcome"}),
		losses: prometheus.NewCounter(prometheus.CounterOpts{Name: "idem_lock_losses_total", Help: "Locks that were not held to the end."}),
	}
	granted := c.waits.WithLabelValues("granted")
	waited := func(took time.Duration, err error) {
		if err == nil {
			granted.Observe(took.Seconds())
		} else if refusal, refused := errors.AsType[*idem.Error](err); refused {
			c.waits.WithLabelValues(string(refusal.Code)).Observe(took.Seconds())
		} else {
			c.waits.WithLabelValues("cancelled").Observe(took.Seconds())
		}
	}
	for _, locker := range lockers {
		locker.Observe(lock.Observer{Waited: waited, Lost: c.losses.Inc})
	}
	return c
}

func (c *lockCollector) Describe(to chan<- *prometheus.Desc) {
	c.waits.Describe(to)
	c.losses.Describe(to)
}

func (c *lockCollector) Collect(to chan<- prometheus.Metric) {
	c.waits.Collect(to)
	c.losses.Collect(to)
}
