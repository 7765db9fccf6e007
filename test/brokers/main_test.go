//go:build unix

package brokers_test

import (
	"context"
	"crypto/rand"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

var (
	stopServers  []func()
	serversMu    sync.Mutex
	natsServer   = shared(testserver.NATS)
	rabbitServer = shared(testserver.RabbitMQ)
)

func TestMain(m *testing.M) {
	status := m.Run()
	for _, stop := range stopServers {
		stop()
	}
	os.Exit(status)
}

// shared starts a server for the first test that needs it, and returns its address.
func shared(start func() (*testserver.Server, error)) func(*testing.T) string {
	once := sync.OnceValues(func() (*testserver.Server, error) {
		server, err := start()
		if err == nil {
			serversMu.Lock()
			defer serversMu.Unlock()
			stopServers = append(stopServers, server.Stop)
		}
		return server, err
	})
	return func(t *testing.T) string {
		server, err := once()
		testserver.Need(t, err)
		return server.Address
	}
}

// queue is a stream, queue or topic with one group of consumers. Its messages have an id and a text.
type queue interface {
	create()
	publish(id, text string)
	// consume finds ids where publish has put them.
	consume(ctx context.Context, engine *idem.Engine, s settings, handler textHandler) error
	// left is how many messages the broker would still deliver. Not every broker counts those that a consumer holds.
	left() int
}

type textHandler func(ctx context.Context, text string) error

type broker struct {
	name    string
	address func(*testing.T) string
	open    func(t *testing.T, address, name string) queue
}

var brokers = []broker{
	{"nats", natsServer, func(t *testing.T, address, name string) queue { return openStream(t, address, name) }},
	{"rabbitmq", rabbitServer, func(t *testing.T, address, name string) queue { return openRabbitQueue(t, address, name) }},
	{"kafka", kafkaCluster, func(t *testing.T, address, name string) queue { return openTopic(t, address, name) }},
	{"watermill", natsServer, func(t *testing.T, address, name string) queue { return routedStream{openStream(t, address, name)} }},
}

func uniqueName() string { return "q" + rand.Text() }

func onEach(t *testing.T, test func(*testing.T, queue)) {
	t.Parallel()
	for _, b := range brokers {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			q := b.open(t, b.address(t), uniqueName())
			q.create()
			test(t, q)
		})
	}
}

// settings are the options that do not depend on the type of a message.
type settings struct {
	policy idem.Policy
	giveUp func(cause error) error
}

const pause = 50 * time.Millisecond

func optionsFor[M any](s settings) idemmq.Options[M] {
	options := idemmq.Options[M]{Name: "billing", Policy: s.policy, MinBackoff: pause, MaxBackoff: 2 * pause}
	if s.giveUp != nil {
		options.GiveUp = func(_ context.Context, _ M, cause error) error { return s.giveUp(cause) }
	}
	return options
}

func newInstance(t *testing.T) testkit.Instance {
	return testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{})
}

// background runs consume until stop is called or the test ends.
func background(t *testing.T, consume func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := consume(ctx); err != nil {
			t.Errorf("the consumer ended with %v", err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func start(t *testing.T, q queue, engine *idem.Engine, s settings, handler textHandler) (stop func()) {
	return background(t, func(ctx context.Context) error { return q.consume(ctx, engine, s, handler) })
}

// wantDrained asks again once the consumer has stopped, when the broker has got back whatever that held.
func wantDrained(t *testing.T, q queue, stop func()) {
	t.Helper()
	testkit.Eventually(t, "every message to be acknowledged", func() bool { return q.left() == 0 })
	stop()
	if left := q.left(); left != 0 {
		t.Errorf("%d messages were not acknowledged", left)
	}
}

func wantLeft(t *testing.T, q queue, want int) {
	t.Helper()
	testkit.Eventually(t, "the broker to keep the message", func() bool { return q.left() == want })
}

// journal holds the texts that a handler was given.
type journal struct {
	mu    sync.Mutex
	texts []string
}

// add returns how often the text has come.
func (j *journal) add(text string) (times int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.texts = append(j.texts, text)
	for _, seen := range j.texts {
		if seen == text {
			times++
		}
	}
	return times
}

func (j *journal) handle(_ context.Context, text string) error {
	j.add(text)
	return nil
}

func (j *journal) all() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.texts)
}

func (j *journal) await(t *testing.T, count int) {
	t.Helper()
	testkit.Eventually(t, "the handler to run", func() bool { return len(j.all()) >= count })
}

func (j *journal) want(t *testing.T, texts ...string) {
	t.Helper()
	if got := j.all(); !slices.Equal(got, texts) {
		t.Errorf("the handler got %q, want %q", got, texts)
	}
}

// gate holds a handler until it is opened or the test ends.
type gate struct {
	opened <-chan struct{}
	open   func()
}

func newGate(t *testing.T) gate {
	ctx, open := context.WithCancel(t.Context())
	return gate{ctx.Done(), open}
}
