package locktest_test

import (
	"testing"

	"github.com/idem/idem/lock/locktest"
	"github.com/idem/idem/store/memstore"
)

// This is all that a back end's own test needs. One that talks to a server passes two connections to that server.
func TestSuiteOnMemory(t *testing.T) {
	store := memstore.New(memstore.Options{})
	defer store.Close()
	locktest.Run(t, store, store)
}
