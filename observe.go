package idem

import (
	"context"
	"errors"
	"time"
)

// Observer is told what an engine does. Packages idemprom and idemotel are built on it. Any function may be nil.
// The functions are called concurrently while requests wait for them, so they must be quick.
type Observer struct {
	// Arrive is called when a protected request arrives. The work gets the values of the context that
	// Arrive returns. The label is stored in the record if the request creates one, unless the label has no name.
	Arrive func(ctx context.Context, route string) (context.Context, Label)
	// Leave is called once with what became of the request, and with the context that Arrive returned.
	Leave func(ctx context.Context, event *Event)
	// StoreCall is called after each claim, get, renew and finish, with whether the store failed it.
	StoreCall func(call string, took time.Duration, failed bool)
}

// The outcomes of a request that was not refused.
const (
	Executed = "executed"
	Replayed = "replayed"
)

// Event is what became of one request.
type Event struct {
	Route, Strategy string
	// Outcome is [Executed], [Replayed] or a refusal's [Code]. It is empty if there was nothing
	// to decide, as for a webhook's handshake or a request that an outer guard protects.
	Outcome string
	// Waited is the time spent waiting for a duplicate to finish.
	Waited time.Duration
	// ID is zero for a request that was refused before it had one.
	ID ID
	// Earlier is the record that an earlier request with this ID left. Its State is Absent if there was none. A large result may be left out.
	Earlier Record
}

// Observe adds an observer, for as long as the engine lives.
func (e *Engine) Observe(observer Observer) { e.observers.Add(observer) }

// Observed reports whether the engine has an observer. If it has none, an adapter need not work out the route's name.
func (e *Engine) Observed() bool { return e.observers.All() != nil }

// observation collects what the observers are to be told about one request. A request has none if there are no observers.
type observation struct {
	Event
	ctx       context.Context
	observers []Observer
	labels    []Label
	run       *Run
}

// Arrive tells the observers of a request, and returns the context to execute it with. Leave must follow.
// [Engine.Execute] calls both by itself. An adapter calls them if it names the route, or gives refusals of its own.
func (e *Engine) Arrive(ctx context.Context, req *Request, route string) context.Context {
	observers := e.observers.All()
	if observers == nil {
		return ctx
	}
	v := &observation{Event: Event{Route: route}, observers: observers}
	for i := range v.observers {
		if arrive := v.observers[i].Arrive; arrive != nil {
			var label Label
			ctx, label = arrive(ctx, route)
			if label.Name != "" {
				v.labels = append(v.labels, label)
			}
		}
	}
	req.observation, v.ctx = v, ctx
	return ctx
}

// Leave tells the observers what became of a request, after its Run, if it had one, is settled.
// The code is that of a refusal which the adapter has given, or empty.
func (e *Engine) Leave(req *Request, code Code) {
	v := req.observation
	if v == nil {
		return
	}
	req.observation, v.Strategy = nil, req.Strategy
	switch {
	case code != "":
		v.Outcome = string(code)
	case v.run != nil:
		v.Outcome = v.run.holder.observed()
	}
	for i := range v.observers {
		if leave := v.observers[i].Leave; leave != nil {
			leave(v.ctx, &v.Event)
		}
	}
}

// decided notes the outcome of Begin.
func (v *observation) decided(run *Run, err error) {
	refusal, refused := errors.AsType[*Error](err)
	v.run, v.Outcome = run, ""
	switch {
	case errors.Is(err, ErrNested):
	case refused:
		v.Outcome = string(refusal.Code)
	case err != nil && v.Waited > 0: // the caller has stopped waiting
		v.Outcome = string(ErrInProgress)
	case err == nil && run == nil:
		v.Outcome = Replayed
	}
}

// startCall returns the start time of a call to the store, for endCall. It returns zero if there is no observer.
func (e *Engine) startCall() time.Duration {
	if e.observers.All() == nil {
		return 0
	}
	return max(e.now(), 1)
}

func (e *Engine) endCall(call string, start time.Duration, err error) {
	if start != 0 {
		_, deferred := deferredSize(err)
		e.reportStoreCall(call, max(e.now()-start, 0), err != nil && !deferred && !errors.Is(err, ErrNotOwner))
	}
}

func (e *Engine) reportStoreCall(call string, took time.Duration, failed bool) {
	for _, observer := range e.observers.All() {
		if observer.StoreCall != nil {
			observer.StoreCall(call, took, failed)
		}
	}
}

// Load is the work that an engine has in progress.
type Load struct {
	// InFlight counts the calls that are running, waiting or being recorded. Waiters counts those that wait.
	InFlight, Waiters int64
	// PendingWrites counts the writes that the store has not accepted yet, and that are retried in the background.
	PendingWrites int64
}

// Load returns the present load.
func (e *Engine) Load() Load {
	return Load{e.inFlight.Load(), e.waiters.Used(), e.pendingWrites.Load()}
}
