package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

const lockedRoutes = `
routes:
  - match: POST /stock/{sku}/deduct
    lock: path:sku
  - match: POST /returns
    lock: json:sku
    strategy: off
  - match: POST /impatient/{sku}
    lock: path:sku
    wait: 0
`

func TestRoutesWithOneNameTakeTurnsWithOrWithoutAKey(t *testing.T) {
	var inside, last atomic.Int64
	r := start(t, "wait: 1m\n"+lockedRoutes, func(w http.ResponseWriter, r *http.Request) {
		defer inside.Add(-1)
		token, _ := strconv.ParseInt(strings.Join(r.Header["Idem-Fencing-Token"], ","), 10, 64)
		if inside.Add(1) != 1 || last.Swap(token) >= token || r.Header["Idem_fencing_token"] != nil {
			t.Errorf("two holders, or a bad token in %v", r.Header)
		}
		created(w, r)
	})
	var clients sync.WaitGroup
	for i := range 60 {
		clients.Go(func() {
			headers := []string{"Idem-Fencing-Token: 9000000000000000", "Idem_Fencing_Token: 1", "Connection: Idem-Fencing-Token", fmt.Sprint("Idempotency-Key: ", i)}
			r.send("POST", []string{"/stock/tea/deduct", "/stock/t%65a/deduct/", "/returns"}[i%3], `{"sku":"tea"}`, headers[:3+i%2]...).WantFresh(t, 201)
		})
	}
	clients.Wait()
	r.wantRuns(60)
	r.send("POST", "/returns", `{}`).WantRefusal(t, 400, "key-missing", false).WantText(t, "json:sku")
	r.send("POST", "/returns", `{"sku":" "}`).WantRefusal(t, 400, "key-missing", false)
	r.wantRuns(60)
}

func TestClientsTokenIsDroppedOnRoutesWithoutALock(t *testing.T) {
	bothWays(t, func(t *testing.T, key func() string) {
		r := start(t, "", created)
		r.send("POST", "/pay", "{}", key(), "Idem-Fencing-Token: 7").WantFresh(t, 201)
		r.seen().WantHeader(t, "Idem-Fencing-Token")
	})
}

func TestBusyLockFreesTheKeyAndOutlivesAClientThatHangsUp(t *testing.T) {
	bothWays(t, func(t *testing.T, key func() string) {
		entered, proceed := make(chan struct{}), make(chan struct{})
		r := start(t, lockedRoutes, func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "deduct") {
				close(entered)
				<-proceed
			}
			created(w, r)
		})
		done := r.send("POST", "/impatient/tea", "{}", "Idempotency-Key: done").WantFresh(t, 201)
		ctx, hangUp := context.WithCancel(t.Context())
		go func() { <-entered; hangUp() }()
		testkit.Send(testkit.Client(), testkit.NewRequest(ctx, "POST", r.url+"/stock/tea/deduct", "{}", key()))

		r.send("POST", "/impatient/tea", "{}", theKey).WantRefusal(t, 409, "lock-busy", true).WantHeader(t, "Retry-After", "1")
		r.send("POST", "/impatient/tea", "{}", "Connection: Upgrade", "Upgrade: websocket").WantRefusal(t, 409, "lock-busy", true)
		r.send("POST", "/impatient/tea", "{}", "Idempotency-Key: done").WantReplayOf(t, done)
		r.send("POST", "/impatient/pot", "{}").WantFresh(t, 201)
		close(proceed)
		testkit.Eventually(t, "the same key to run", func() bool { return r.send("POST", "/impatient/tea", "{}", theKey).Status == 201 })
		r.wantRuns(4)
	})
}

func TestLockIsLeftToLapseOnlyIfTheUpstreamMayStillBeWorking(t *testing.T) {
	bothWays(t, func(t *testing.T, key func() string) {
		r := start(t, "timeout: 100ms\nlease: 1h\n"+lockedRoutes, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		r.send("POST", "/stock/tea/deduct", "", key()).WantRefusal(t, 504, "outcome-unknown", false)
		r.send("POST", "/impatient/tea", "", key()).WantRefusal(t, 409, "lock-busy", true)

		r = start(t, "lease: 1h\n"+lockedRoutes, created)
		r.upstream.Close()
		for range 2 {
			r.send("POST", "/impatient/tea", "", key()).WantRefusal(t, 502, "upstream-unavailable", true).WantHeader(t, "Idempotency-Release")
		}
	})
}
