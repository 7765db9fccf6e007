//go:build unix

package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/idem/idem"
)

const (
	// never is the return time of a call whose outcome is unknown. Such a call may take effect at any later time, or not at all.
	never = time.Duration(math.MaxInt64 / 2)
	// clockSlack covers a store's rounding of its clock.
	clockSlack = 5 * time.Millisecond
	callLimit  = 700 * time.Millisecond
)

// span is when a call was sent and when it returned. The store read its clock somewhere in between.
type span struct{ sent, returned time.Duration }

func (s span) inDoubt() bool { return s.returned == never }

// timed is a call with its times. The call includes its answer, unless it is in doubt.
type timed[Call any] struct {
	span
	call Call
}

// model returns the state after a call, and whether the call's answer was possible. The first state is the zero value.
type model[State comparable, Call any] func(State, timed[Call]) (State, bool)

// linearizable asks Porcupine whether the calls have an order, within their spans, that the model allows.
func linearizable[State comparable, Call any](step model[State, Call], calls []timed[Call]) porcupine.CheckResult {
	// An end marker follows the last answer. The search can put a call in doubt after that marker, which means that it never took effect.
	type end struct{}
	operations := []porcupine.Operation{{Input: end{}, Call: int64(never - 1), Return: int64(never - 1)}}
	for _, c := range calls {
		operations = append(operations, porcupine.Operation{Input: c, Call: int64(c.sent), Return: int64(c.returned)})
	}
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Init: func() any { return *new(State) },
		Step: func(state, input, _ any) (bool, any) {
			before, going := state.(State)
			c, isCall := input.(timed[Call])
			if !going || !isCall {
				return true, end{}
			}
			after, possible := step(before, c)
			if c.inDoubt() {
				possible = after != before // if it changes nothing it can go after the end, and that keeps the search small
			}
			return possible, after
		},
	}, operations, 2*time.Minute)
}

// subject is one record or lock. The clients move on to a new subject while this one's history is still small enough to search.
type subject[Call any] struct {
	name   string
	owners int
	doubts int
	calls  []timed[Call]
}

const (
	ownersPerSubject = 12
	doubtsPerSubject = 5
)

// subjects are all the records or locks of a trial. Only a few are in use at a time, so that the clients compete for them.
type subjects[Call any] struct {
	*trial
	mu    sync.Mutex
	all   []*subject[Call]
	inUse [3]*subject[Call]
}

// enter picks a subject, and returns it with the number of a new owner. Owners are numbered from 1.
func (s *subjects[Call]) enter(random *rand.Rand) (*subject[Call], int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := &s.inUse[random.IntN(len(s.inUse))]
	if *slot == nil || (*slot).owners == ownersPerSubject || (*slot).doubts >= doubtsPerSubject {
		*slot = &subject[Call]{name: fmt.Sprint(s.Name(), len(s.all))}
		s.all = append(s.all, *slot)
	}
	(*slot).owners++
	return *slot, (*slot).owners
}

// turnAway undoes enter for a caller who was refused, so that an outage does not use up the subject's owners.
func (s *subjects[Call]) turnAway(from *subject[Call]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from.owners--
}

func (s *subjects[Call]) record(on *subject[Call], c timed[Call]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if on.calls = append(on.calls, c); c.inDoubt() {
		on.doubts++
	}
}

// perform makes a call through do, adds it to the subject's history, and reports whether it was answered. do writes the answer into the call.
func (s *subjects[Call]) perform(on *subject[Call], call *Call, do func(context.Context) (outcome string, err error)) bool {
	ctx, cancel := context.WithTimeout(s.Context(), callLimit)
	defer cancel()
	sent := now()
	outcome, err := do(ctx)
	if _, refused := errors.AsType[*idem.Error](err); refused {
		outcome = "refused" // a refusal promises that nothing changed, so the call stays out of the history
	} else if err != nil {
		outcome = "in doubt"
		s.record(on, timed[Call]{span{sent, never}, *call})
	} else {
		s.record(on, timed[Call]{span{sent, now()}, *call})
		s.operations.Add(1)
	}
	if s.outcomes.add(outcome, 1); err != nil {
		time.Sleep(20 * time.Millisecond)
	}
	return err == nil
}

// revisit makes a last call on each subject. If the clients left a subject during a crash, only this call can show that the store lost a write.
func (s *subjects[Call]) revisit(call func(*subject[Call]) (answered bool)) {
	for _, on := range s.all {
		if err := await("an answer about "+on.name, func() bool { return call(on) }); err != nil {
			s.Fatal(err)
		}
	}
}

func wantLinearizable[State comparable, Call any](s *subjects[Call], step model[State, Call]) {
	s.Helper()
	failures := 0
	for _, subject := range s.all {
		result := linearizable(step, subject.calls)
		if result == porcupine.Ok {
			continue
		}
		var text strings.Builder
		for _, c := range subject.calls {
			fmt.Fprintf(&text, "\t%v to %v: %+v\n", c.sent, strings.Replace(c.returned.String(), never.String(), "never", 1), c.call)
		}
		s.Errorf("Porcupine says %s of the history of %s:\n%s", result, subject.name, &text)
		if failures++; failures == 3 {
			return
		}
	}
}

// ownerOf returns an owner that is unique to the subject and the number. Its first byte is the number, and number 0 gives the zero owner.
func ownerOf(subject string, number int) (owner [16]byte) {
	if number != 0 {
		id := idem.Identity{Key: subject}.ID()
		owner = [16]byte(id[:])
		owner[0] = byte(number)
	}
	return owner
}
