package pgstore_test

import (
	"context"
	"fmt"
	"log"

	"github.com/idem/idem"
	"github.com/idem/idem/store/pgstore"
)

func ExampleOpen() {
	ctx := context.Background()
	store, err := pgstore.Open(ctx, "postgres://shop@localhost/shop", pgstore.Options{})
	check(err)
	engine, err := idem.New(store, idem.Options{})
	check(err)

	fmt.Println(idem.Do(ctx, engine, idem.Call{Op: "charge", Key: "order-7"}, func(context.Context) (string, error) {
		return "receipt", nil
	}))

	// The engine stops first, because it still stores the results of running work.
	check(engine.Shutdown(ctx))
	check(store.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
