//go:build unix

package chaos_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem/internal/testkit"
)

// These outcomes are counted besides those of the requests. The first two are messages in the service's log.
const (
	hookSaidNeverHappened = "hook said never happened"
	hookSaidHappened      = "hook said happened"
	released              = "released by the operator"
)

// stepHistory is what the steps of one operation have done, over all its attempts.
type stepHistory struct {
	// rows has the values of the committed rows, by the name of the SQL step that added them.
	rows map[string][]string
	// results has what each step returned to the work, by the step's name.
	results map[string][]string
	// childKeys has the key of each call that reached the bank.
	childKeys []string
}

func testSteps(t *trial) {
	t.wantKept(runSteps(t))
	t.expect(fresh, replayed, declined, failed, outcomeUnknown, hookSaidNeverHappened, released)
}

// runSteps sends payouts to three copies of stepservice, while an operator releases unknown records.
func runSteps(t *trial) verdict {
	database := t.store
	if database.driver == "" {
		database = sqlite.start(t.T)
	}
	// No index is unique, so only idem keeps a step from adding two rows.
	database.execute(t.T, "DROP TABLE IF EXISTS effects")
	database.execute(t.T, "CREATE TABLE effects (request_key VARCHAR(40), step VARCHAR(40), result VARCHAR(80))")
	database.execute(t.T, "CREATE INDEX effects_by_key ON effects (request_key)")

	c := newCrowd(t, habits{
		paths:    []string{"/hold", "/hold/hook", "/rerun", "/rerun/hook"},
		slowWork: slowWork,
		// The service and the bank each take some of these as a point at which to go wrong.
		errorStatuses: []int{
			http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusBadGateway,
			http.StatusServiceUnavailable, http.StatusInsufficientStorage,
		},
		errorOneIn: 3, mustFinish: true,
	})
	bank := httptest.NewServer(noteWires(&c.history))
	t.Cleanup(bank.Close)
	for range instances {
		c.processes = append(c.processes, t.launch(stepServiceSource, slices.Concat(policyFlags, []string{
			"--store", t.store.url(t.placeOf(t.store)), "--driver", database.driver, "--dsn", database.dsn(t.placeOf(database)),
			"--bank", "http://" + t.link("bank", bank.Listener.Addr().String()).Address,
		})...))
	}
	stopOperator := startOperator(c)
	t.drive(httpClients, c.useNewKey)
	c.settle(c.stories)
	stopOperator()

	readEffects(c, database)
	readStepResults(c)
	return c.judge(stepsOnce, oneChildKey, reachesItsEnd)
}

// noteWires is the bank. It answers each call differently, so that the results of a step show whether the step ran again.
func noteWires(h *history) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s := h.of(r.Header.Get("Idempotency-Key"))
		s.mu.Lock()
		s.steps.childKeys = append(s.steps.childKeys, r.Header.Get("X-Child-Key"))
		s.mu.Unlock()
		takes, status := instructionsOf(r)
		time.Sleep(takes)
		switch status {
		case http.StatusBadGateway:
			panic(http.ErrAbortHandler) // the reply is lost
		case http.StatusInternalServerError:
			w.WriteHeader(status)
		default:
			w.WriteHeader(http.StatusCreated)
			_, _ = io.WriteString(w, rand.Text()) // the service may have gone
		}
	}
}

func readEffects(c *crowd, database runningStore) {
	pool := database.connect()
	defer pool.Close()
	rows := testkit.Must(pool.QueryContext(c.Context(), "SELECT request_key, step, result FROM effects"))
	defer rows.Close()
	for rows.Next() {
		var key, step, value string
		testkit.Check(rows.Scan(&key, &step, &value))
		addTo(&c.of(key).steps.rows, step, value)
	}
	testkit.Check(rows.Err())
}

// readStepResults reads from the services' logs what each step returned, and what the hooks said.
func readStepResults(c *crowd) {
	entries, byStepKey := c.logEntries(), map[string]*story{}
	for _, entry := range entries {
		switch entry.Msg {
		case hookSaidNeverHappened, hookSaidHappened:
			c.outcomes.add(entry.Msg, 1)
		case "step returned":
			s := c.of(entry.Key)
			addTo(&s.steps.results, entry.Step, entry.Result)
			byStepKey[entry.StepKey] = s
		}
	}
	for _, entry := range entries {
		if s := byStepKey[entry.Key]; s != nil && entry.isStoreFailure() {
			s.storeFailed = true
		}
	}
}

func addTo(lists *map[string][]string, name, value string) {
	if *lists == nil {
		*lists = map[string][]string{}
	}
	(*lists)[name] = append((*lists)[name], value)
}

var (
	stepsOnce     = promise{"a finished step takes effect once", repeatedAStep}
	oneChildKey   = promise{"a step has one child key", changedItsChildKey}
	reachesItsEnd = promise{"every operation reaches its end", leftHalfDone}
)

func differ(values []string) bool { return len(slices.Compact(slices.Clone(values))) > 1 }

func repeatedAStep(s *story) string {
	for step, rows := range s.steps.rows {
		if len(rows) > 1 {
			return fmt.Sprintf("the step %q added %d rows", step, len(rows))
		}
	}
	// A step whose result the store did not take counts as cut short, and may call the bank again.
	if differ(s.steps.results["wire"]) && !s.storeFailed {
		return "the bank was called again after the step had finished"
	}
	return ""
}

func changedItsChildKey(s *story) string {
	if differ(s.steps.childKeys) {
		return "the bank got two keys for one payout"
	}
	return ""
}

// leftHalfDone judges a story that has settled.
func leftHalfDone(s *story) string {
	reservations, confirmations := s.steps.rows["reserve"], s.steps.rows["confirm"]
	if len(reservations) == 0 || len(s.steps.childKeys) == 0 || len(confirmations) == 0 {
		return "a step never took effect"
	}
	if !strings.HasPrefix(confirmations[0], reservations[0]) {
		return "the payout was confirmed with a reservation that was not committed"
	}
	for _, r := range s.requests {
		if r.gotResult() && r.answer != confirmations[0] {
			return "a caller got another answer than that of the last step"
		}
	}
	return ""
}
