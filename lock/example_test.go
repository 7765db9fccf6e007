package lock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/memstore"
)

func Example() {
	ctx, store, sku := context.Background(), memstore.New(memstore.Options{}), "tea"
	stock, fence := 5, int64(0)
	deduct := func(_ context.Context, token int64) error {
		if token < fence {
			return errors.New("a later holder has written")
		}
		stock, fence = stock-1, token
		return nil
	}

	locker, err := lock.New(store, lock.Options{}) // call locker.Shutdown when you stop
	if err != nil {
		log.Fatal(err)
	}
	err = locker.Do(ctx, "stock:"+sku, func(ctx context.Context) error {
		return deduct(ctx, lock.Token(ctx))
	})
	fmt.Println(stock, err, locker.Shutdown(ctx), store.Close())
	// Output: 4 <nil> <nil> <nil>
}

func ExampleLocker_Lock() {
	ctx, store := context.Background(), memstore.New(memstore.Options{})
	locker, _ := lock.New(store, lock.Options{})

	held, err := locker.With(lock.Policy{Wait: time.Minute, Lease: 10 * time.Second}).Lock(ctx, "report")
	if err != nil {
		log.Fatal(err)
	}
	_, err = locker.TryLock(ctx, "report")
	fmt.Println("busy:", errors.Is(err, idem.ErrLockBusy))

	again, _ := locker.TryLock(held.Context(), "report")
	fmt.Println("same token:", again.Token() == held.Token())
	fmt.Println(again.Unlock(), held.Held(), held.Unlock(), held.Held(), store.Close())
	// Output:
	// busy: true
	// same token: true
	// <nil> true <nil> false <nil>
}
