//go:build unix

package chaos_test

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"time"
)

// The policy's times are short, so that some faults outlast them.
const (
	lease      = time.Second
	runTimeout = 2 * time.Second
	wait       = 200 * time.Millisecond
)

var (
	policyFlags = []string{"--lease", lease.String(), "--timeout", runTimeout.String(), "--wait", wait.String()}

	// slowWork lets work end within the wait, within the lease, or even after the timeout.
	slowWork = []time.Duration{wait, wait, lease, runTimeout * 5 / 4}

	gatewayHabits = habits{
		paths: []string{"/work"}, slowWork: slowWork, rivals: true, errorOneIn: 10,
		errorStatuses: []int{http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusBadGateway},
	}
)

func testGateways(t *trial) {
	t.wantKept(runGateways(t))
	t.expect(fresh, replayed, declined, outcomeUnknown, keyReused, callerMismatch)
}

// runGateways sends requests through three gateways that have the default policy, hold.
func runGateways(t *trial) verdict {
	c := startGateways(t, gatewayHabits)
	t.drive(httpClients, c.useNewKey)

	// A faulty engine might run an unknown record again only after its timeout, so those keys are asked about again then.
	allStopped := now() + runTimeout
	unknown := c.settle(c.stories)
	time.Sleep(allStopped - now())
	unknown = c.settle(unknown)
	if len(unknown) > len(c.stories)/2 {
		t.Errorf("too little progress: %d of %d keys ended unknown", len(unknown), len(c.stories))
	}
	unstored := c.noteStoreFailures()
	t.Logf("%d keys: %d ended unknown, and for %d the store failed to take the outcome in time", len(c.stories), len(unknown), unstored)
	return c.judge(oneRun, oneAnswer, noGuess, noMixUp)
}

// startGateways starts an upstream and three gateways with these further flags, and returns their clients.
func startGateways(t *trial, how habits, flags ...string) *crowd {
	c := newCrowd(t, how)
	upstream := httptest.NewServer(noteRuns(&c.history))
	t.Cleanup(upstream.Close)
	for range instances {
		serve := []string{
			"serve", "--listen", "127.0.0.1:0", "--admin-listen", "off", "--log-format", "json",
			"--upstream", "http://" + t.link("upstream", upstream.Listener.Addr().String()).Address, "--store", t.store.url(t.placeOf(t.store)),
		}
		c.processes = append(c.processes, t.launch(gatewaySource, slices.Concat(serve, policyFlags, flags)...))
	}
	return c
}

// noteRuns is the upstream. It adds each run to the history, and never gives the same answer twice.
// Like most applications, it goes on working when the gateway hangs up.
func noteRuns(h *history) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		takes, status := instructionsOf(r)
		answer := rand.Text()
		h.of(r.Header.Get("Idempotency-Key")).addRun(run{
			content: content{r.Header.Get("Authorization"), string(body)}, path: r.URL.RequestURI(), request: r.Header.Get("X-Request"),
			attempt: numberIn(r, "Idem-Attempt"), token: numberIn(r, "Idem-Fencing-Token"),
			sent: time.Duration(numberIn(r, "X-Sent")), at: now(), takes: takes, status: status, answer: answer,
		})
		time.Sleep(takes)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, answer) // the gateway may have gone
	}
}

// instructionsOf returns how long the client wants the work to take, and with which status it should end.
func instructionsOf(r *http.Request) (takes time.Duration, status int) {
	takes, _ = time.ParseDuration(r.Header.Get("X-Takes")) // the clients always send a duration
	return takes, int(numberIn(r, "X-Status"))
}

// numberIn returns the number in a header, or 0 if the request has no such header.
func numberIn(r *http.Request, header string) int64 {
	number, _ := strconv.ParseInt(r.Header.Get(header), 10, 64)
	return number
}
