package idemmq_test

import (
	"testing"

	"github.com/idem/idem/internal/testkit"
)

func TestObserversAreToldEachOutcome(t *testing.T) {
	inBubble(t, func(r rig) {
		events, c := testkit.Observe(r.Engine), r.consumer(options{})
		c.wantRun(m1)
		c.wantSkip(m1)
		c.deliver(message{Source: "orders"}, c.mustNotRun)
		for _, event := range events.Want(r, "executed", "replayed", "key-missing") {
			if event.Route != "billing" || event.Strategy != "message" {
				r.Errorf("got %+v", event)
			}
		}
	})
}
