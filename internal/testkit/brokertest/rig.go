//go:build unix

package brokertest

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

// Server is a broker that the tests of one package share. It starts for the first test that needs it.
type Server struct {
	Start func() (*testserver.Server, error)

	once    sync.Once
	running *testserver.Server
	err     error
}

// Address starts the server if it is not running, and returns its address.
func (s *Server) Address(t *testing.T) string {
	s.once.Do(func() { s.running, s.err = s.Start() })
	testserver.Need(t, s.err)
	return s.running.Address
}

// Stop ends the server, if it was started. TestMain calls it after the tests.
func (s *Server) Stop() {
	if s.running != nil && s.err == nil {
		s.running.Stop()
	}
}

// Queue is a stream, queue or topic with one group of consumers. Its messages have an id and a text.
type Queue interface {
	Create()
	Publish(id, text string)
	// Consume finds ids where publish has put them.
	Consume(ctx context.Context, engine *idem.Engine, s Settings, handler TextHandler) error
	// Left is how many messages the broker would still deliver. Not every broker counts those that a consumer holds.
	Left() int
}

// TextHandler handles the text of a message.
type TextHandler func(ctx context.Context, text string) error

// Broker is what the suite runs on.
type Broker struct {
	Address func(*testing.T) string
	// Open connects to a queue, which may not exist yet.
	Open func(t *testing.T, address, name string) Queue
	// DeliverOnce has the broker drop each message of a queue after its first delivery.
	// It is nil for a broker that does not count deliveries.
	DeliverOnce func(Queue)
}

// UniqueName returns a name for a queue that no other test uses.
func UniqueName() string { return "q" + rand.Text() }

// Settings are the options that do not depend on the type of a message.
type Settings struct {
	Policy idem.Policy
	GiveUp func(cause error) error
}

const pause = 50 * time.Millisecond

// OptionsFor returns a consumer's options, with short pauses between retries.
func OptionsFor[M any](s Settings) idemmq.Options[M] {
	options := idemmq.Options[M]{Name: "billing", Policy: s.Policy, MinBackoff: pause, MaxBackoff: 2 * pause}
	if s.GiveUp != nil {
		options.GiveUp = func(_ context.Context, _ M, cause error) error { return s.GiveUp(cause) }
	}
	return options
}

// NewInstance returns an engine on a memory store of its own.
func NewInstance(t *testing.T) testkit.Instance {
	return testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{})
}

// Background runs consume until stop is called or the test ends.
func Background(t *testing.T, consume func(context.Context) error) (stop func()) {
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

// Start consumes q in the background.
func Start(t *testing.T, q Queue, engine *idem.Engine, s Settings, handler TextHandler) (stop func()) {
	return Background(t, func(ctx context.Context) error { return q.Consume(ctx, engine, s, handler) })
}

// WantDrained asks again once the consumer has stopped, when the broker has got back whatever that held.
func WantDrained(t *testing.T, q Queue, stop func()) {
	t.Helper()
	testkit.Eventually(t, "every message to be acknowledged", func() bool { return q.Left() == 0 })
	stop()
	if left := q.Left(); left != 0 {
		t.Errorf("%d messages were not acknowledged", left)
	}
}

// WantLeft waits until the broker would deliver that many messages.
func WantLeft(t *testing.T, q Queue, want int) {
	t.Helper()
	testkit.Eventually(t, "the broker to keep the message", func() bool { return q.Left() == want })
}

// Journal holds the texts that a handler was given.
type Journal struct {
	mu    sync.Mutex
	texts []string
}

// Add returns how often the text has come.
func (j *Journal) Add(text string) (times int) {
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

// Handle is a handler that adds each text to the journal.
func (j *Journal) Handle(_ context.Context, text string) error {
	j.Add(text)
	return nil
}

// HandleBytes is handle for a message's bytes.
func (j *Journal) HandleBytes(ctx context.Context, text []byte) error {
	return j.Handle(ctx, string(text))
}

// All returns the texts so far.
func (j *Journal) All() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.texts)
}

// Await waits for that many texts.
func (j *Journal) Await(t *testing.T, count int) {
	t.Helper()
	testkit.Eventually(t, "the handler to run", func() bool { return len(j.All()) >= count })
}

// Want checks the texts and their order.
func (j *Journal) Want(t *testing.T, texts ...string) {
	t.Helper()
	if got := j.All(); !slices.Equal(got, texts) {
		t.Errorf("the handler got %q, want %q", got, texts)
	}
}

// Gate holds a handler until it is opened or the test ends.
type Gate struct {
	Opened <-chan struct{}
	Open   func()
}

// NewGate returns a closed gate.
func NewGate(t *testing.T) Gate {
	ctx, cancel := context.WithCancel(t.Context())
	return Gate{ctx.Done(), cancel}
}

// AwaitLogs waits until the instance's log has the text that many times.
func AwaitLogs(t *testing.T, instance testkit.Instance, text string, times int) {
	t.Helper()
	testkit.Eventually(t, "the log to say "+text, func() bool { return strings.Count(instance.Logs.String(), text) >= times })
}
