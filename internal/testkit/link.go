package testkit

import (
	"bytes"
	"context"
	"errors"
	"sync"

	"github.com/idem/idem"
)

// Fault is what happens to one call on its way to a real store.
type Fault int

// The faults.
const (
	None      Fault = iota
	Drop            // the call fails and never arrives
	LoseReply       // the call is applied, and fails
	Hang            // the call never arrives, and is never answered
	Delay           // the call fails, and arrives at Link.Deliver
)

// ErrLink is the error of a call that met a fault.
var ErrLink = errors.New("the link to the store failed")

// Link stands between an engine and a store, as a network would.
type Link struct {
	store idem.Store

	mu      sync.Mutex
	fault   func(method string) Fault
	calls   map[string]int
	delayed []func(context.Context) error
}

// Break gives every later call of a method, or of all for "", the fault.
func (l *Link) Break(method string, fault Fault) { l.BreakTimes(method, fault, -1) }

// BreakTimes is Break for the next few calls only.
func (l *Link) BreakTimes(method string, fault Fault, times int) {
	l.Inject(func(called string) Fault {
		if method != "" && method != called || times == 0 {
			return None
		}
		times--
		return fault
	})
}

// Inject lets choose decide about each call, one at a time.
func (l *Link) Inject(choose func(method string) Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = choose
}

// Heal ends all faults.
func (l *Link) Heal() { l.Inject(nil) }

// Deliver lets the delayed calls arrive.
func (l *Link) Deliver() {
	l.mu.Lock()
	delayed := l.delayed
	l.delayed = nil
	l.mu.Unlock()
	for _, call := range delayed {
		_ = call(context.Background()) // nobody is waiting for the answer
	}
}

// Calls returns how often a method has been called.
func (l *Link) Calls(method string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls[method]
}

func through[T any](ctx context.Context, l *Link, method string, call func(context.Context) (T, error)) (zero T, _ error) {
	l.mu.Lock()
	if l.calls == nil {
		l.calls = map[string]int{}
	}
	l.calls[method]++
	fault := None
	if l.fault != nil {
		fault = l.fault(method)
	}
	if fault == Delay {
		l.delayed = append(l.delayed, func(ctx context.Context) error {
			_, err := call(ctx)
			return err
		})
	}
	l.mu.Unlock()
	switch fault {
	case None:
		return call(ctx)
	case LoseReply:
		_, _ = call(ctx)
	case Hang:
		<-ctx.Done()
		return zero, ctx.Err()
	case Drop, Delay:
	}
	return zero, ErrLink
}

// Claim implements idem.Store.
func (l *Link) Claim(ctx context.Context, claim idem.Claim) (idem.Record, error) {
	claim.Meta = bytes.Clone(claim.Meta)
	return through(ctx, l, "Claim", func(ctx context.Context) (idem.Record, error) { return l.store.Claim(ctx, claim) })
}

// Get implements idem.Store.
func (l *Link) Get(ctx context.Context, id idem.ID) (idem.Record, error) {
	return through(ctx, l, "Get", func(ctx context.Context) (idem.Record, error) { return l.store.Get(ctx, id) })
}

// Renew implements idem.Store.
func (l *Link) Renew(ctx context.Context, leases []idem.Lease) ([]idem.Lease, error) {
	return through(ctx, l, "Renew", func(ctx context.Context) ([]idem.Lease, error) { return l.store.Renew(ctx, leases) })
}

// Finish implements idem.Store.
func (l *Link) Finish(ctx context.Context, finish idem.Finish) error {
	finish.Result = bytes.Clone(finish.Result)
	_, err := through(ctx, l, "Finish", func(ctx context.Context) (struct{}, error) { return struct{}{}, l.store.Finish(ctx, finish) })
	return err
}

// List implements idem.Store.
func (l *Link) List(ctx context.Context, query idem.Query) (idem.Page, error) {
	return through(ctx, l, "List", func(ctx context.Context) (idem.Page, error) { return l.store.List(ctx, query) })
}
