package idemadmin

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/idem/idem/internal/census"
)

// Overview is how an instance and its store are doing.
type Overview struct {
	Instance  string `json:"instance"`
	Namespace string `json:"namespace,omitempty"`
	// Since is when this instance began to count. Outcomes counts its requests since then, by outcome.
	Since    time.Time        `json:"since"`
	Outcomes map[string]int64 `json:"outcomes"`
	// History divides the requested window into equal steps. The last step is still in progress.
	History []Step `json:"history"`
	Store   Health `json:"store"`
}

// Step has the requests that ended in one stretch of time, by outcome.
type Step struct {
	From     time.Time        `json:"from"`
	Outcomes map[string]int64 `json:"outcomes"`
}

// Health describes the store. Running and Unknown count the records of all instances.
type Health struct {
	// Error says why the store did not answer, and so why the counts are zero.
	Error string `json:"error,omitempty"`
	// LatencyMS is how long one read has just taken.
	LatencyMS float64 `json:"latency_ms"`
	Running   int     `json:"running"`
	Unknown   int     `json:"unknown"`
	// PendingWrites counts this instance's writes that the store has not accepted yet.
	PendingWrites int64 `json:"pending_writes"`
}

// recountTime is how long a count of records is reused. It is short enough for an operator to see a change at once.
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
		var count census.Count
		count, err = a.count.Reload(recountTime)
		if err == nil {
			health.Running, health.Unknown = count.Running, count.Unknown
		}
	}
	if err != nil {
		health.Error = problemOf(err).Detail
	}
	return overview, nil
}
