package idem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem/internal/budget"
	"github.com/idem/idem/internal/deadline"
)

// Engine decides whether work runs. It is safe for concurrent use, and any
// number of engines, in any number of processes, may share one store.
type Engine struct {
	// An engine has either a store or a ledger, and reads records from the one that it has.
	store   Store
	ledger  Ledger
	records interface {
		Get(context.Context, ID) (Record, error)
	}

	policy    Policy
	namespace string
	instance  string
	log       *slog.Logger
	mark      uint64
	epoch     time.Time // local times are offsets from it, which are cheaper to read

	lanes   lanes
	watches watchTable
	renewer renewer

	maxInFlight int64
	waiters     budget.Budget
	pending     budget.Budget
	large       largeResults
	overloads   budget.Log

	pendingWrites atomic.Int64
	observers     atomic.Pointer[[]Observer]

	bookkeeping    deadline.Shared
	deferringCalls deadline.Shared // for claims and reads that may leave a large result unread
	quickTry       deadline.Shared
	storeLogged    atomic.Int64

	closing  atomic.Bool
	idle     chan struct{} // signalled while closing, when a lane empties
	stopOnce sync.Once
	stopped  chan struct{}
}

// New starts an engine on store. Call [Engine.Shutdown] before closing the store.
func New(store Store, options Options) (*Engine, error) {
	if store == nil {
		return nil, errors.New("idem: the store is nil: open one with sqlitestore.Open or memstore.New")
	}
	e, err := newEngine(options)
	if err != nil {
		return nil, err
	}
	e.store, e.records = store, store
	e.renewer.start(e)
	return e, nil
}

func newEngine(options Options) (*Engine, error) {
	if err := options.Policy.Validate(); err != nil {
		return nil, fmt.Errorf("idem: Options.Policy: %w", err)
	}
	if options.MaxInFlight < 0 || options.MaxWaiters < 0 || options.MaxPendingBytes < 0 {
		return nil, errors.New("idem: Options.MaxInFlight, MaxWaiters and MaxPendingBytes must not be negative")
	}
	e := &Engine{
		policy:    options.Policy.or(DefaultPolicy()),
		namespace: options.Namespace,
		instance:  cmp.Or(options.Instance, defaultInstance()),
		log:       cmp.Or(options.Logger, slog.Default()),
		mark:      rand.Uint64(),
		epoch:     time.Now(),
		idle:      make(chan struct{}, 1),
		stopped:   make(chan struct{}),
	}
	e.bookkeeping.Limit, e.quickTry.Limit = deadline.CallTime, quickCallTime
	e.deferringCalls.Limit, e.deferringCalls.Values, e.quickTry.Values = deadline.CallTime, deferring, deferring
	e.maxInFlight = int64(cmp.Or(options.MaxInFlight, budget.DefaultInFlight))
	e.waiters.Limit = int64(cmp.Or(options.MaxWaiters, budget.DefaultWaiters))
	e.pending.Limit = cmp.Or(options.MaxPendingBytes, budget.Fit(256<<20, 8))
	return e, nil
}

func defaultInstance() string {
	host, _ := os.Hostname() // without a host name the process id still helps
	return host + ":" + strconv.Itoa(os.Getpid())
}

// Logger returns the engine's logger, for adapters to share.
func (e *Engine) Logger() *slog.Logger { return e.log }

// Policy returns what a zero Policy means on this engine.
func (e *Engine) Policy() Policy { return e.policy }

// Store returns the store that the engine was made with, and nil for one on a [Ledger].
func (e *Engine) Store() Store { return e.store }

// Namespace returns that of the engine's options.
func (e *Engine) Namespace() string { return e.namespace }

// Instance returns the name of this process in its records.
func (e *Engine) Instance() string { return e.instance }

// Ready returns nil if the engine takes new work and its store answers.
func (e *Engine) Ready(ctx context.Context) error {
	if e.closing.Load() {
		return errShuttingDown()
	}
	ctx, cancel := context.WithTimeout(ctx, deadline.CallTime)
	defer cancel()
	if _, err := e.records.Get(ctx, ID{}); err != nil {
		return e.storeFailed(err)
	}
	return nil
}

// Shutdown takes no new claims, and waits for running work and background
// writes. If ctx ends first, it cancels the work, logs every record that it
// leaves unfinished, and returns an error. It does not close the store.
func (e *Engine) Shutdown(ctx context.Context) error {
	e.closing.Store(true)
	for e.lanes.inFlight() > 0 && ctx.Err() == nil {
		select {
		case <-e.idle:
		case <-e.stopped:
			return nil
		case <-ctx.Done():
		}
	}
	var err error
	e.stopOnce.Do(func() {
		if left := e.giveUpRuns(); left > 0 {
			err = fmt.Errorf("idem: shutdown left %d unfinished records, which the log names: %w", left, context.Cause(ctx))
		}
		close(e.stopped)
		e.renewer.done.Wait()
	})
	return err
}

func (e *Engine) giveUpRuns() (left int) {
	var runs []*Run
	e.lanes.each(func(run *Run) { runs = append(runs, run) })
	for _, run := range runs {
		switch {
		case run.inTransaction():
			run.ctx.cancel(ErrShutdown)
			run.report("shutdown cancelled running work; its transaction will be rolled back", nil)
		case run.settled.Load():
			run.report("shutdown lost a write that the store had not taken; the record will read as unknown", nil)
		default:
			run.ctx.cancel(ErrShutdown)
			run.report("shutdown cancelled running work; the record will read as unknown", nil)
		}
	}
	return len(runs)
}

// enter counts all lanes only when its own is busy, which can overshoot the limit by 1%.
func (e *Engine) enter(l *lane) error {
	if l.inFlight.Add(1) > e.maxInFlight/(100*laneCount) && e.lanes.inFlight() > e.maxInFlight {
		e.leave(l)
		return e.overloaded("Too many requests are in flight, and this one was not run.")
	}
	return nil
}

func (e *Engine) leave(l *lane) {
	if l.inFlight.Add(-1) == 0 && e.closing.Load() {
		signal(e.idle)
	}
}

// mayClaim lets work that is already running make nested calls during shutdown,
// or it could not finish. A ledger needs nothing that stops, so it serves the work of other engines too.
func (e *Engine) mayClaim(ctx context.Context) error {
	if e.closing.Load() {
		if outer := runFrom(ctx); outer == nil || outer.engine != e && e.ledger == nil || outer.settled.Load() || outer.Interrupted() != nil {
			return errShuttingDown()
		}
	}
	if e.pending.Spent() {
		return e.overloaded("Too many earlier writes are waiting for the store, and this request was not run.")
	}
	return nil
}

// overloaded logs and returns the refusal of a budget.
func (e *Engine) overloaded(cause string) *Error {
	e.overloads.Overloaded(e.log, cause)
	return RetryLater(ErrOverloaded, cause, nil)
}

func errShuttingDown() *Error {
	return RetryLater(ErrOverloaded, "This instance is shutting down, and the request was not run.", nil)
}

func (e *Engine) now() time.Duration { return time.Since(e.epoch) }

// signal leaves one wake-up in a channel with a buffer of one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
