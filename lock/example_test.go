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

// Three hosts start the same nightly job a moment apart. The first has finished before the second begins.
func ExamplePolicy_hold() {
	ctx, store := context.Background(), memstore.New(memstore.Options{})
	defer store.Close()
	report := func(context.Context) error {
		fmt.Println("the report is sent")
		return nil
	}

	host := func(locker *lock.Locker) error {
		nightly := locker.With(lock.Policy{Wait: idem.NoWait, Hold: 10 * time.Minute})
		err := nightly.Do(ctx, "nightly-report", report)
		if errors.Is(err, idem.ErrLockBusy) {
			return nil // another host has run it, or is running it
		}
		return err
	}
	for range 3 {
		locker, _ := lock.New(store, lock.Options{})
		fmt.Println(host(locker), locker.Shutdown(ctx))
	}
	// Output:
	// the report is sent
	// <nil> <nil>
	// <nil> <nil>
	// <nil> <nil>
}

// The date is the key, so the report runs once on each day, however late a host starts it.
func Example_timeSlot() {
	ctx, store := context.Background(), memstore.New(memstore.Options{})
	defer store.Close()
	engine, _ := idem.New(store, idem.Options{})
	sendReport := func(context.Context) (string, error) {
		fmt.Println("the report is sent")
		return "sent", nil
	}

	for _, scheduled := range []time.Time{time.Unix(0, 0), time.Unix(0, 0), time.Unix(0, 0).Add(24 * time.Hour)} {
		day := scheduled.UTC().Format(time.DateOnly)
		result, err := idem.Do(ctx, engine, idem.Call{Op: "nightly-report", Key: day}, sendReport)
		fmt.Println(day, result, err)
	}
	fmt.Println(engine.Shutdown(ctx))
	// Output:
	// the report is sent
	// 1970-01-01 sent <nil>
	// 1970-01-01 sent <nil>
	// the report is sent
	// 1970-01-02 sent <nil>
	// <nil>
}
