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
	"github.com/idem/idem/internal/drain"
	"github.com/idem/idem/internal/observers"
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
	mark      uint64    // random; the first half of every Owner that this engine makes
	epoch     time.Time // local times are durations since the epoch, which are cheaper to read than time.Now

	runs    runSet
	watches watchTable
	renewer renewer

	// inFlight counts the calls of Begin that have not returned, and the Runs whose records have not been written.
	inFlight    atomic.Int64
	maxInFlight int64
	waiters     budget.Budget
	pending     budget.Budget
	large       largeResults
	overloads   budget.Log

	pendingWrites atomic.Int64
	observers     observers.List[Observer]

	// These put a time limit on each call to the store. With deferringCalls and quickCalls, the store may defer a large result.
	calls, deferringCalls, quickCalls deadline.Shared
	storeLogged                       atomic.Int64 // the second in which a failure of the store was last logged

	shutdown *drain.Shutdown
	stopOnce sync.Once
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
		shutdown:  drain.New(),
	}
	e.calls.Limit, e.deferringCalls.Limit, e.quickCalls.Limit = deadline.CallTime, deadline.CallTime, quickCallTime
	e.deferringCalls.Values, e.quickCalls.Values = deferring, deferring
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

// Store returns the store that the engine was made with. It returns nil for an engine on a [Ledger].
func (e *Engine) Store() Store { return e.store }

// Namespace returns the namespace that the engine was made with.
func (e *Engine) Namespace() string { return e.namespace }

// Instance returns the name of this process in its records.
func (e *Engine) Instance() string { return e.instance }

// Ready returns nil if the engine takes new work and its store answers.
func (e *Engine) Ready(ctx context.Context) error {
	if e.shutdown.Started() {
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
	e.shutdown.Start()
	cause := e.shutdown.Wait(ctx, &e.inFlight)
	var err error
	e.stopOnce.Do(func() {
		if left := e.giveUpRuns(); left > 0 {
			err = fmt.Errorf("idem: shutdown left %d unfinished records, which the log names: %w", left, cause)
		}
		e.shutdown.Stop()
		e.renewer.done.Wait()
	})
	return err
}

// giveUpRuns cancels the Runs that are left, and returns how many there are.
func (e *Engine) giveUpRuns() int {
	runs := e.runs.snapshot()
	for _, run := range runs {
		run.holder.giveUp()
	}
	return len(runs)
}

// enter admits a request, or refuses it if MaxInFlight is reached. After a success, leave must follow.
func (e *Engine) enter() error {
	inFlight := e.inFlight.Add(1)
	if inFlight > e.maxInFlight {
		e.leave()
		return e.overloaded("Too many requests are in flight, and this one was not run.")
	}
	return nil
}

func (e *Engine) leave() { e.shutdown.CountDown(&e.inFlight) }

// mayClaim refuses a claim during a shutdown, and while too many writes are waiting for the store.
func (e *Engine) mayClaim(ctx context.Context) error {
	if e.shutdown.Started() && !e.helpsToFinish(runFrom(ctx)) {
		return errShuttingDown()
	}
	if e.pending.Spent() {
		return e.overloaded("Too many earlier writes are waiting for the store, and this request was not run.")
	}
	return nil
}

// helpsToFinish reports whether a call during a shutdown is nested in running work, which could not finish without it.
// An engine on a ledger needs nothing that a shutdown stops, so it also serves calls that are nested in the work of other engines.
func (e *Engine) helpsToFinish(outer *Run) bool {
	return outer != nil && (outer.engine == e || e.ledger != nil) && !outer.settled.Load() && outer.Interrupted() == nil
}

// overloaded logs that a limit is reached, and returns the refusal for that.
func (e *Engine) overloaded(cause string) *Error {
	e.overloads.Overloaded(e.log, cause)
	return RetryLater(ErrOverloaded, cause, nil)
}

func errShuttingDown() *Error {
	return RetryLater(ErrOverloaded, "This instance is shutting down, and the request was not run.", nil)
}

func (e *Engine) now() time.Duration { return time.Since(e.epoch) }

// signal wakes the receiver of a channel with a buffer of one. It never blocks.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
