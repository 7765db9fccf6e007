package idem_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/store/memstore"
)

type Payment struct {
	Account string
	Cents   int
}

type Receipt struct{ ID string }

type Bank struct{ charges int }

func (b *Bank) Charge(context.Context, Payment) (Receipt, error) {
	b.charges++
	return Receipt{fmt.Sprint("ch_", b.charges)}, nil
}

func newEngine() (engine *idem.Engine, stop func()) {
	store := memstore.New(memstore.Options{})
	engine, err := idem.New(store, idem.Options{})
	if err != nil {
		log.Fatal(err)
	}
	return engine, func() {
		if err := errors.Join(engine.Shutdown(context.Background()), store.Close()); err != nil {
			log.Fatal(err)
		}
	}
}

func ExampleDo() {
	ctx, bank, key := context.Background(), &Bank{}, "order-7"
	engine, stop := newEngine()
	defer stop()

	for _, payment := range []Payment{{"acct_1", 2500}, {"acct_1", 2500}, {"acct_1", 9900}} {
		call := idem.Call{Op: "charge", Scope: payment.Account, Key: key, Input: payment}
		receipt, err := idem.Do(ctx, engine, call, func(ctx context.Context) (Receipt, error) {
			return bank.Charge(ctx, payment)
		})
		if errors.Is(err, idem.ErrKeyReused) {
			fmt.Println("this key was used for another payment")
			continue
		}
		fmt.Println(receipt.ID, err)
	}
	// Output:
	// ch_1 <nil>
	// ch_1 <nil>
	// this key was used for another payment
}

func ExampleDo_queue() {
	ctx, bank := context.Background(), &Bank{}
	engine, stop := newEngine()
	defer stop()

	type Message struct {
		ID      string
		Payment Payment
	}
	for _, message := range []Message{{ID: "m1"}, {ID: "m1"}, {ID: "m2"}} {
		call := idem.Call{Op: "billing", Key: message.ID, Policy: idem.Policy{OnFailure: idem.Rerun, Retention: 7 * 24 * time.Hour}}
		_, err := idem.Do(ctx, engine, call, func(ctx context.Context) (Receipt, error) {
			return bank.Charge(ctx, message.Payment)
		})
		fmt.Println(message.ID, bank.charges, err)
	}
	// Output:
	// m1 1 <nil>
	// m1 1 <nil>
	// m2 2 <nil>
}

func ExampleRetryable() {
	engine, stop := newEngine()
	defer stop()

	for _, outage := range []error{errors.New("the bank is closed"), nil} {
		_, err := idem.Do(context.Background(), engine, idem.Call{Op: "charge", Key: "order-7"}, func(context.Context) (Receipt, error) {
			return Receipt{}, idem.Retryable(outage)
		})
		fmt.Println(err)
	}
	// Output:
	// the bank is closed
	// <nil>
}

func ExampleDoOrRecover() {
	ctx, call := context.Background(), idem.Call{Op: "charge", Key: "order-7"}
	engine, stop := newEngine()
	defer stop()

	ledger := map[string]Receipt{}
	charge := func(context.Context) (Receipt, error) {
		ledger[call.Key] = Receipt{"ch_1"}
		panic("the process fails after the charge")
	}
	var lookUp idem.RecoverFunc[Receipt] = func(_ context.Context, info idem.Info) (Receipt, idem.Verdict, error) {
		if receipt, found := ledger[info.Key]; found {
			return receipt, idem.Happened, nil
		}
		return Receipt{}, idem.NeverHappened, nil
	}
	func() {
		defer func() { fmt.Println(recover()) }()
		fmt.Println(idem.DoOrRecover(ctx, engine, call, charge, lookUp))
	}()
	fmt.Println(idem.DoOrRecover(ctx, engine, call, charge, lookUp))
	// Output:
	// the process fails after the charge
	// {ch_1} <nil>
}

// An adapter for a protocol of your own names the record, and reports how the work has ended.
func ExampleEngine_Execute() {
	engine, stop := newEngine()
	defer stop()
	ctx, orderID, payload := context.Background(), "order-7", []byte("2 tea")
	ship := func(ctx context.Context, _ []byte) ([]byte, error) {
		fmt.Println("shipping")
		return []byte("parcel 1"), ctx.Err()
	}

	for range 2 {
		request := idem.Request{Strategy: "shipping", Key: orderID, Fingerprint: sha256.Sum256(payload)}
		answer, err := engine.Execute(ctx, &request, func(run *idem.Run) idem.Report {
			reply, err := ship(run.Context(), payload)
			if err != nil {
				return idem.Report{Outcome: idem.WorkFailed, Result: []byte(err.Error()), Err: err}
			}
			return idem.Report{Outcome: idem.WorkSucceeded, Result: reply}
		})
		fmt.Println(string(answer.Result), answer.Replayed, err)
	}
	// Output:
	// shipping
	// parcel 1 false <nil>
	// parcel 1 true <nil>
}
