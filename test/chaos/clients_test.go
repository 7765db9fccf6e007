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
	// slowClients is how many of the clients ask for slow work, so that every fault finds some work running.
	slowClients = 10
	// Most requests hang up early. A patient one waits longer than the 5 s that idem may wait for its store.
	impatient = 400 * time.Millisecond
	patient   = 6 * time.Second
)

var callers = []string{"Bearer ann", "Bearer bob", "Bearer cai", ""}

// habits say what the clients of a workload send.
type habits struct {
	// paths are where requests go. All requests with one key go to the same path.
	paths []string
	// slowWork has upper limits on how long the work of a slow client takes.
	slowWork []time.Duration
	// One request in errorOneIn asks for one of the errorStatuses, and the others ask for 201.
	errorStatuses []int
	errorOneIn    int
	// rivals says that some keys are also sent with another body, or by another caller.
	rivals bool
	// mustFinish says that every operation must end with a success, so that neither a 500 nor outcome-unknown is final.
	mustFinish bool
}

// crowd is the clients of three processes. Each request tells the application how long to work and
// which status to give. It does so in headers that idem ignores when it compares requests.
type crowd struct {
	*trial
	habits
	history
	processes []*process

	client   *http.Client
	requests atomic.Int64
}

func newCrowd(t *trial, how habits) *crowd {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4 * httpClients, DisableCompression: true}}
	t.Cleanup(client.CloseIdleConnections)
	return &crowd{trial: t, habits: how, client: client}
}

// useNewKey sends several copies of a new request at once. It then repeats that request, and an older one.
func (c *crowd) useNewKey(client int, random *rand.Rand) {
	contents := c.chooseContents(random)
	s := c.begin(fmt.Sprintf("%016x", random.Uint64()), pick(random, c.paths...), contents)
	var takes time.Duration
	if client < slowClients {
		takes = time.Duration(random.Int64N(int64(pick(random, c.slowWork...))))
	}
	var copies sync.WaitGroup
	for i := range len(contents) + random.IntN(3) {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		copies.Go(func() { c.sendWithRetries(s, contents[i%len(contents)], takes, own) })
	}
	copies.Wait()
	if c.mustFinish && takes > 0 {
		c.retryThroughTimeout(s, random)
	}
	for _, again := range []*story{s, c.recent(random.IntN(pick(random, 50, 1000, 50_000)))} {
		c.sendWithRetries(again, pick(random, again.contents...), 0, random)
	}
}

// chooseContents returns what is sent under a new key: one request, and sometimes a rival.
func (c *crowd) chooseContents(random *rand.Rand) []content {
	who := random.IntN(len(callers))
	// There are few different bodies, so that most operations differ only in their key.
	mine := content{callers[who], fmt.Sprintf(`{"amount":%d}`, random.IntN(5))}
	if !c.rivals {
		return []content{mine}
	}
	switch random.IntN(6) {
	case 0:
		return []content{mine, {callers[(who+1)%len(callers)], mine.body}}
	case 1:
		return []content{mine, {mine.caller, `{"amount":99}`}}
	}
	return []content{mine}
}

// sendWithRetries sends a request up to three times, each time to any instance. It returns the last outcome.
func (c *crowd) sendWithRetries(s *story, what content, takes time.Duration, random *rand.Rand) (outcome string) {
	for range 3 {
		status, patience := http.StatusCreated, impatient
		if random.IntN(c.errorOneIn) == 0 {
			status = pick(random, c.errorStatuses...)
		}
		if random.IntN(5) == 0 {
			patience = patient
		}
		r := c.send(s, what, random.IntN(instances), status, takes, patience)
		outcome = r.outcome
		c.outcomes.add(outcome, 1)
		if r.isOperation() {
			c.operations.Add(1)
		}
		if !r.invitesRetry() {
			break
		}
		time.Sleep(20 * time.Millisecond)
	}
	return outcome
}

// retryThroughTimeout goes on retrying slow work that has not ended, so that a takeover that comes too early would be seen.
func (c *crowd) retryThroughTimeout(s *story, random *rand.Rand) {
	for end := now() + runTimeout; now() < end; time.Sleep(100 * time.Millisecond) {
		outcome := c.sendWithRetries(s, s.contents[0], 0, random)
		if outcome != outcomeUnknown && outcome != inProgress {
			return
		}
	}
}

func (c *crowd) send(s *story, what content, instance, status int, takes, patience time.Duration) request {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	defer cancel()
	r := request{content: what, id: strconv.FormatInt(c.requests.Add(1), 10), instance: instance, sent: now()}
	out := testkit.NewRequest(ctx, http.MethodPost, "http://"+c.processes[instance].front.Address+s.path, what.body,
		"Idempotency-Key: "+s.key, "X-Request: "+r.id, "X-Status: "+strconv.Itoa(status), "X-Takes: "+takes.String(),
		"X-Sent: "+strconv.FormatInt(int64(r.sent), 10))
	if what.caller != "" {
		out.Header.Set("Authorization", what.caller)
	}
	out.GetBody = nil // otherwise net/http may send the request again, and the history would not have that copy
	answer := testkit.Send(c.client, out)
	r.returned, r.status, r.outcome = now(), answer.Status, c.outcomeOf(answer)
	if answer.Code() == "" {
		r.answer = answer.Body
	}
	s.addRequest(r)
	return r
}

func (c *crowd) outcomeOf(answer testkit.Answer) string {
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
	case answer.Status == http.StatusInternalServerError && c.mustFinish:
		return failed
	}
	return fresh
}

// settle sends each key again until its outcome is final, and returns the stories that have ended as unknown.
func (c *crowd) settle(stories []*story) (unknown []*story) {
	outcomes := make([]string, len(stories))
	var stuck atomic.Bool
	var askers sync.WaitGroup
	for asker := range httpClients {
		askers.Go(func() {
			for i := asker; i < len(stories) && !stuck.Load(); i += httpClients {
				var err error
				outcomes[i], err = c.awaitFinalOutcome(stories[i], i)
				if err != nil {
					stuck.Store(true)
					c.Errorf("%v: it gets %s", err, outcomes[i])
				}
			}
		})
	}
	askers.Wait()
	for i, s := range stories {
		if outcomes[i] == outcomeUnknown {
			unknown = append(unknown, s)
		}
	}
	return unknown
}

// awaitFinalOutcome tries the instances and the story's contents in turn, starting with the given one.
func (c *crowd) awaitFinalOutcome(s *story, turn int) (outcome string, err error) {
	err = await("key "+s.key+" to settle", func() bool {
		turn++
		outcome = c.send(s, s.contents[turn%len(s.contents)], turn%instances, http.StatusCreated, 0, patient).outcome
		if outcome == outcomeUnknown && c.mustFinish {
			time.Sleep(100 * time.Millisecond) // the key is waiting for its timeout, or for the operator
			return false
		}
		return outcome == replayed || outcome == outcomeUnknown
	})
	return outcome, err
}
