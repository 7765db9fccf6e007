//go:build unix

package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem/internal/testkit"
)

const (
	httpClients = 32
	// These ask for slow work, so that every fault finds some under way.
	slowClients = 10
	// Most requests give up early, and some wait out idem's 5 s for a store.
	impatient = 400 * time.Millisecond
	patient   = 6 * time.Second
)

var callers = []string{"Bearer ann", "Bearer bob", "Bearer cai", ""}

// crowd is the clients of three processes. Each request tells the application how long to work and
// which status to give, in headers that do not make it another request.
type crowd struct {
	*trial
	history
	processes []*process
	statuses  []int           // besides 201
	slowWork  []time.Duration // limits on how long it takes

	client   *http.Client
	requests atomic.Int64
}

func newCrowd(t *trial, slowWork []time.Duration, statuses ...int) *crowd {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4 * httpClients, DisableCompression: true}}
	t.Cleanup(client.CloseIdleConnections)
	return &crowd{trial: t, statuses: statuses, slowWork: slowWork, client: client}
}

// useNewKey sends copies of a request at once, at times with a rival for its key, and then repeats an older one.
func (c *crowd) useNewKey(client int, random *rand.Rand) {
	who := random.IntN(len(callers))
	// Few bodies, so that only the key tells most operations apart.
	mine := content{callers[who], fmt.Sprintf(`{"amount":%d}`, random.IntN(5))}
	contents := []content{mine}
	switch random.IntN(6) {
	case 0:
		contents = append(contents, content{callers[(who+1)%len(callers)], mine.body})
	case 1:
		contents = append(contents, content{mine.caller, `{"amount":99}`})
	}
	s := c.begin(fmt.Sprintf("%016x", random.Uint64()), contents)
	var takes time.Duration
	if client < slowClients {
		takes = time.Duration(random.Int64N(int64(pick(random, c.slowWork...))))
	}
	var copies sync.WaitGroup
	for i := range len(contents) + random.IntN(3) {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		copies.Go(func() { c.insist(s, contents[i%len(contents)], takes, own) })
	}
	copies.Wait()
	for _, again := range []*story{s, c.recent(random.IntN(pick(random, 50, 1000, 50_000)))} {
		c.insist(again, pick(random, again.contents...), 0, random)
	}
}

// insist retries a few times, on any instance.
func (c *crowd) insist(s *story, what content, takes time.Duration, random *rand.Rand) {
	for range 3 {
		status, patience := http.StatusCreated, impatient
		if random.IntN(10) == 0 {
			status = pick(random, c.statuses...)
		}
		if random.IntN(5) == 0 {
			patience = patient
		}
		r := c.send(s, what, random.IntN(instances), status, takes, patience)
		if c.outcomes.add(r.outcome, 1); r.isOperation() {
			c.operations.Add(1)
			if r.outcome != declined && r.outcome != inProgress {
				return
			}
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (c *crowd) send(s *story, what content, instance, status int, takes, patience time.Duration) request {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	defer cancel()
	r := request{content: what, id: strconv.FormatInt(c.requests.Add(1), 10), instance: instance, sent: now()}
	out := testkit.NewRequest(ctx, http.MethodPost, "http://"+c.processes[instance].front.Address+"/work", what.body,
		"Idempotency-Key: "+s.key, "X-Request: "+r.id, "X-Status: "+strconv.Itoa(status), "X-Takes: "+takes.String())
	if what.caller != "" {
		out.Header.Set("Authorization", what.caller)
	}
	out.GetBody = nil // or Go would resend it, unseen by the history
	answer := testkit.Send(c.client, out)
	r.returned, r.status, r.outcome = now(), answer.Status, outcomeOf(answer)
	if answer.Code() == "" {
		r.answer = answer.Body
	}
	s.addRequest(r)
	return r
}

func outcomeOf(answer testkit.Answer) string {
	switch {
	case answer.Err != nil:
		return noReply
	case answer.Code() != "":
		return answer.Code()
	case answer.Replayed():
		return replayed
	case answer.Status == http.StatusTooManyRequests:
		return declined
	case answer.Status == http.StatusBadGateway:
		return unsure
	}
	return fresh
}

// settle asks about each key until it gets a replay or outcome-unknown, and returns the stories of the latter.
func (c *crowd) settle(stories []*story) (unknown []*story) {
	var mu sync.Mutex
	var failed atomic.Bool
	var askers sync.WaitGroup
	for asker := range httpClients {
		askers.Go(func() {
			for i := asker; i < len(stories) && !failed.Load(); i += httpClients {
				s, tries, outcome := stories[i], 0, ""
				if err := await("key "+s.key+" to settle", func() bool {
					tries++
					outcome = c.send(s, s.contents[tries%len(s.contents)], (i+tries)%instances, http.StatusCreated, 0, patient).outcome
					return outcome == replayed || outcome == outcomeUnknown
				}); err != nil && !failed.Swap(true) {
					c.Errorf("%v: it gets %s", err, outcome)
				}
				if mu.Lock(); outcome == outcomeUnknown {
					unknown = append(unknown, s)
				}
				mu.Unlock()
			}
		})
	}
	askers.Wait()
	return unknown
}
