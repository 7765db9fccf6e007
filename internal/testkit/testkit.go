// Package testkit holds what the tests of several packages share.
package testkit

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/store/memstore"
)

// Must returns value, and panics on an error in a test's own set-up.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Check panics on an error in a test's own set-up.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Eventually waits for a condition. Its limit only ends a test that has failed.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Log collects output from many goroutines.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Has reports whether the log holds text.
func (l *Log) Has(text string) bool { return strings.Contains(l.String(), text) }

// Logger writes every level to the log.
func (l *Log) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

// MemoryStore returns a store that is closed with the test.
func MemoryStore(t testing.TB) *memstore.Store {
	t.Helper()
	store := memstore.New(memstore.Options{})
	t.Cleanup(func() { Check(store.Close()) })
	return store
}

// Instance is an engine with its log and its own, breakable, link to the store.
type Instance struct {
	*idem.Engine
	Link *Link
	Logs *Log
}

// NewInstance returns an instance that is stopped with the test.
func NewInstance(t testing.TB, store idem.Store, options idem.Options) Instance {
	t.Helper()
	instance := Instance{Link: &Link{store: store}, Logs: &Log{}}
	options.Logger = instance.Logs.Logger()
	instance.Engine = Must(idem.New(instance.Link, options))
	t.Cleanup(func() {
		instance.Link.Heal()
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_ = instance.Shutdown(ctx) // a test may leave work unfinished on purpose
	})
	return instance
}
