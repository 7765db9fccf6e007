//go:build unix

package stores_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	random "math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

// proxied returns a proxy in front of the database, and the URL that goes through it.
func proxied(t *testing.T, db database) (*testserver.Proxy, string) {
	t.Helper()
	proxy := testkit.Must(testserver.NewProxy(db.server.Address))
	t.Cleanup(proxy.Close)
	return proxy, strings.Replace(db.url, db.server.Address, proxy.Address, 1)
}

// fleet is two instances of a service, each with its own connections to one store.
type fleet struct {
	*testing.T
	instances [2]testkit.Instance
	handlers  [2]http.Handler
	mu        sync.Mutex
	runs      map[string]int
}

func newFleet(t *testing.T, url string) *fleet {
	t.Helper()
	f := &fleet{T: t, runs: map[string]int{}}
	for i := range f.instances {
		f.instances[i] = testkit.NewInstance(t, open(t, url), idem.Options{})
		guard := testkit.Must(idemhttp.New(f.instances[i].Engine, idemhttp.Options{}))
		f.handlers[i] = guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Busy") != "" {
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
			f.mu.Lock()
			f.runs[r.Header.Get("Idempotency-Key")]++
			f.mu.Unlock()
			_, _ = io.WriteString(w, rand.Text())
		}))
	}
	return f
}

func (f *fleet) post(instance int, key string, headers ...string) testkit.Answer {
	w := httptest.NewRecorder()
	f.handlers[instance%2].ServeHTTP(w, testkit.NewRequest(f.Context(), "POST", "http://api.example/", "{}", append(headers, "Idempotency-Key: "+key)...))
	return testkit.Read(w.Result())
}

// insist retries, on either instance, for as long as it is told to.
func (f *fleet) insist(key string) (got testkit.Answer) {
	tries := 0
	testkit.Eventually(f, "an answer to "+key, func() bool {
		tries++
		got = f.post(tries, key)
		return got.Header.Get("X-Should-Retry") != "true"
	})
	return got
}

func (f *fleet) count(key string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.runs[key]
}

// survives checks an outage: 100 requests at once are refused and none runs,
// and afterwards each runs once and the earlier answer is still there.
func (f *fleet) survives(begin, end func(), cause string) {
	f.Helper()
	earlyKey := rand.Text()
	before := f.insist(earlyKey).WantFresh(f, 200)
	begin()
	var keys [100]string
	var answers [100]testkit.Answer
	var clients sync.WaitGroup
	start := time.Now()
	for i := range keys {
		keys[i] = rand.Text()
		clients.Go(func() { answers[i] = f.post(i, keys[i]) })
	}
	clients.Wait()
	// The exact limit of 5 s is tested on a fake clock. This one only catches a client that ignores its deadline.
	if took := time.Since(start); took > 8*time.Second {
		f.Errorf("the refusals took %v", took)
	}
	for i, key := range keys {
		if answers[i].WantRefusal(f, 503, "store-unavailable", true).WantText(f, cause); f.count(key) != 0 {
			f.Fatal("a request ran without a record")
		}
	}
	end()
	for _, key := range keys {
		if got := f.insist(key); got.Status != 200 || f.count(key) != 1 {
			f.Fatalf("afterwards a key ran %d times and got %+v", f.count(key), got)
		}
	}
	f.insist(earlyKey).WantReplayOf(f, before)
}

func TestStoreThatIsDownOrHung(t *testing.T) {
	onEach(t, singleBackends, func(t *testing.T, db database) {
		proxy, url := proxied(t, db)
		f := newFleet(t, url)
		for _, mode := range []testserver.Mode{testserver.Down, testserver.Hung} {
			f.survives(func() { proxy.Set(mode) }, func() { proxy.Set(testserver.Pass) }, "not run")
		}
	})
}

func TestServerThatCrashesKeepsWhatItAcknowledged(t *testing.T) {
	onEach(t, singleBackends, func(t *testing.T, db database) {
		newFleet(t, db.url).survives(db.server.Kill, func() { testkit.Check(db.server.Start()) }, "not run")
	})
}

func TestWriteWhoseReplyIsLostCanBeSentAgain(t *testing.T) {
	onEach(t, singleBackends, func(t *testing.T, db database) {
		proxy, url := proxied(t, db)
		store, witness := open(t, url), open(t, db.url)
		for round := range 2 { // the first leaves the scripts loaded, so that the second loses the real replies
			for _, state := range []idem.State{idem.Done, idem.Unknown, idem.Absent} {
				claim := newClaim(fmt.Sprint(round, state))
				for _, step := range []struct {
					want idem.State
					call func() error
				}{
					{idem.Running, func() error {
						record, err := store.Claim(t.Context(), claim)
						if err == nil && record.Owner != claim.Owner {
							t.Fatal("the owner did not find its own claim")
						}
						return err
					}},
					{state, func() error { return store.Finish(t.Context(), finishOf(claim, state, "r")) }},
				} {
					proxy.LoseReplies(func(request []byte) bool {
						return round == 1 && (bytes.Contains(request, claim.Owner[:]) || bytes.Contains(request, hex.AppendEncode(nil, claim.Owner[:])))
					})
					err := step.call()
					if _, definite := errors.AsType[*idem.Error](err); round == 1 && (err == nil || definite) {
						t.Fatalf("a lost reply gave %v", err)
					}
					proxy.LoseReplies(nil)
					testkit.Eventually(t, "the write", func() bool { return testkit.Must(witness.Get(t.Context(), claim.ID)).State == step.want })
					testkit.Eventually(t, "its repeat", func() bool { return step.call() == nil })
				}
			}
		}
	})
}

func TestLostRepliesCauseNoSecondRunAndNoStuckKey(t *testing.T) {
	onEach(t, singleBackends, func(t *testing.T, db database) {
		proxy, url := proxied(t, db)
		f, dice, lost := newFleet(t, url), random.New(random.NewPCG(1, 2)), 0
		proxy.LoseReplies(func([]byte) bool {
			if dice.IntN(12) > 0 {
				return false
			}
			lost++
			return true
		})
		var answers [4][60]testkit.Answer
		var clients sync.WaitGroup
		for client := range answers {
			clients.Go(func() {
				for key := range answers[client] {
					f.post(client, fmt.Sprint(key), "X-Busy: 1") // releases the key, if it gets it
					answers[client][key] = f.insist(fmt.Sprint(key))
				}
			})
		}
		clients.Wait()
		proxy.LoseReplies(nil)
		for key := range answers[0] {
			replay := f.insist(fmt.Sprint(key))
			for client := range answers {
				replay.WantReplayOf(t, answers[client][key])
			}
			if runs := f.count(fmt.Sprint(key)); runs != 1 || replay.Status != 200 {
				t.Errorf("key %d ran %d times", key, runs)
			}
		}
		if lost < 20 {
			t.Errorf("only %d replies were lost", lost)
		}
	})
}

func TestManyCallersAtOnce(t *testing.T) {
	onEach(t, everyBackend, func(t *testing.T, db database) {
		stores := []idem.Store{open(t, db.url), open(t, db.url)}
		var callers sync.WaitGroup
		for caller := range 60 {
			callers.Go(func() {
				store := stores[caller%2]
				for n := range 15 {
					claim := newClaim(fmt.Sprint(caller/3, " ", n))
					record, err := store.Claim(context.Background(), claim)
					if err == nil && record.Owner == claim.Owner {
						finish := finishOf(claim, idem.Done, claim.ID.String())
						finish.Keep += time.Duration(n%3) * time.Hour
						lost, renewErr := store.Renew(context.Background(), []idem.Lease{claim.Lease})
						err = errors.Join(renewErr, store.Finish(context.Background(), finish))
						if record = testkit.Must(store.Get(context.Background(), claim.ID)); len(lost) > 0 || string(record.Result) != claim.ID.String() {
							t.Errorf("a caller lost its lease, or got the result %q", record.Result)
						}
					}
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		callers.Wait()
	})
}
