package zklock_test

import (
	"context"
	"fmt"
	"log"

	"github.com/idem/idem/lock"
	"github.com/idem/idem/lock/zklock"
)

func ExampleOpen() {
	ctx := context.Background()
	backend, err := zklock.Open(ctx, "zk://zk1.example:2181,zk2.example:2181/shop")
	if err != nil {
		log.Fatal(err)
	}
	locker, err := lock.New(backend, lock.Options{})
	if err != nil {
		log.Fatal(err)
	}

	err = locker.Do(ctx, "stock:tea", func(ctx context.Context) error {
		fmt.Println("the fencing token is", lock.Token(ctx))
		return nil
	})

	// Shut the locker down before closing its back end.
	fmt.Println(err, locker.Shutdown(ctx), backend.Close())
}
