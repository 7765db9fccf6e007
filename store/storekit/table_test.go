package storekit_test

import (
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/lock/locktest"
	"github.com/idem/idem/store/storekit"
	"github.com/idem/idem/store/storekit/lockqueue"
	"github.com/idem/idem/store/storetest"
)

func TestTheExamplesStorePassesTheSuite(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(*testing.T) (a, b idem.Store) {
		shared := newServer()
		return storekit.NewTableStore(shared), storekit.NewTableStore(shared)
	})
}

func TestTheExamplesLocksPassTheSuite(t *testing.T) {
	t.Parallel()
	shared := newServer()
	a, b := lockqueue.NewShared(shared), lockqueue.NewShared(shared)
	t.Cleanup(a.Close)
	t.Cleanup(b.Close)
	locktest.Run(t, a, b)
}
