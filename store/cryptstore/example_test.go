package cryptstore_test

import (
	"context"
	"fmt"

	"github.com/idem/idem"
	"github.com/idem/idem/store/cryptstore"
	"github.com/idem/idem/store/memstore"
)

func newEngine(store idem.Store, newKey, oldKey string) (*idem.Engine, error) {
	encrypted, err := cryptstore.New(store, newKey, oldKey)
	if err != nil {
		return nil, err
	}
	return idem.New(encrypted, idem.Options{})
}

func Example() {
	ctx, store := context.Background(), memstore.New(memstore.Options{})
	engine, _ := newEngine(store, keyOf(2), keyOf(1))
	for n := range 2 {
		fmt.Println(idem.Do(ctx, engine, idem.Call{Op: "charge", Key: "k"}, func(context.Context) (int, error) { return n, nil }))
	}
	fmt.Println(engine.Shutdown(ctx), store.Close())
	// Output:
	// 0 <nil>
	// 0 <nil>
	// <nil> <nil>
}
