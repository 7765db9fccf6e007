package idemadmin

import (
	"cmp"
	"net/http"
	"strconv"
	"time"
)

// Overview is how an instance and its store are doing.
type Overview struct {
	Instance  string `json:"instance"`
	Namespace string `json:"namespace,omitempty"`
	// Since is when this instance began to count. Outcomes has its requests since then, by outcome.
	Since    time.Time        `json:"since"`
	Outcomes map[string]int64 `json:"outcomes"`
	// History divides the window into equal steps, of which the last is not over.
	History []Step `json:"history"`
	Store   Health `json:"store"`
}

// Step has the requests that ended in one stretch of time, by outcome.
type Step struct {
	From     time.Time        `json:"from"`
	Outcomes map[string]int64 `json:"outcomes"`
}

// Health is that of the store. Its counts are of all instances.
type Health struct {
	// Error says why the store did not answer, and so why the counts are zero.
	Error string `json:"error,omitempty"`
	// LatencyMS is how long one read has just taken.
	LatencyMS float64 `json:"latency_ms"`
	Running   int     `json:"running"`
	Unknown   int     `json:"unknown"`
	// PendingWrites are those of this instance that the store has yet to take.
	PendingWrites int64 `json:"pending_writes"`
}

// recountTime is short enough for an operator to see a change at once.
const recountTime = 200 * time.Millisecond

func (a *admin) overview(r *http.Request) (Overview, error) {
	minutes, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("minutes"), "10"))
	if err != nil || minutes < 1 || minutes > historyMinutes {
		return Overview{}, refuse(http.StatusBadRequest, "minutes is not a number from 1 to %d.", historyMinutes)
	}
	overview := Overview{Instance: a.engine.Instance(), Namespace: a.engine.Namespace(), Since: a.history.since.UTC()}
	overview.Outcomes, overview.History = a.history.read(minutes)
	health, start := &overview.Store, time.Now()
	err = a.engine.Ready(r.Context())
	health.LatencyMS, health.PendingWrites = float64(time.Since(start).Microseconds())/1000, a.engine.Load().PendingWrites
	if err == nil {
		count, failure := a.count.Reload(recountTime)
		err = failure
		if err == nil {
			health.Running, health.Unknown = count.Running, count.Unknown
		}
	}
	if err != nil {
		health.Error = problemOf(err).Detail
	}
	return overview, nil
}
