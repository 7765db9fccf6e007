package idemgrpc_test

import (
	"testing"

	"github.com/idem/idem/idemgrpc"
	"github.com/idem/idem/internal/testkit"
)

func TestObserversAreToldEachOutcome(t *testing.T) {
	s := newShop(t, idemgrpc.Options{Required: true}, nil)
	events := testkit.Observe(s.Engine)
	s.pay("k")
	s.pay("k")
	s.pay("k", "authorization", "other")
	s.invoke(t.Context(), pay, amount(5))
	s.invoke(t.Context(), list, amount(5))
	for _, event := range events.Want(t, "executed", "replayed", "caller-mismatch", "key-missing") {
		if event.Route != pay || event.Strategy != "grpc" {
			t.Errorf("got %+v", event)
		}
	}
}
