package idemsql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/store/memstore"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func newPool(ctx context.Context) *sql.DB {
	pool, err := sql.Open("sqlite3", ":memory:")
	check(err)
	pool.SetMaxOpenConns(1)
	_, err = pool.ExecContext(ctx, `
		CREATE TABLE skus (sku TEXT PRIMARY KEY, stock INTEGER, price INTEGER, version INTEGER);
		CREATE TABLE orders (id TEXT PRIMARY KEY, amount INTEGER, state TEXT DEFAULT 'created');
		INSERT INTO skus VALUES ('tea', 0, 500, 1), ('pot', 3, 2500, 1)`)
	check(err)
	return pool
}

func newDB(ctx context.Context) (db *idemsql.DB[*sql.Tx], stop func()) {
	pool := newPool(ctx)
	db, err := idemsql.New(ctx, pool, idemsql.Options{})
	check(err)
	return db, func() { check(errors.Join(db.Shutdown(ctx), pool.Close())) }
}

func addStock(ctx context.Context, tx *sql.Tx, quantity int) (stock int, err error) {
	err = tx.QueryRowContext(ctx, `UPDATE skus SET stock = stock + ? WHERE sku = 'tea' RETURNING stock`, quantity).Scan(&stock)
	return stock, err
}

func ExampleDo() {
	ctx, key, quantity := context.Background(), "delivery-7", 5
	pool := newPool(ctx)
	defer pool.Close()

	db, err := idemsql.New(ctx, pool, idemsql.Options{})
	check(err)
	for range 2 {
		call := idem.Call{Op: "restock", Key: key, Input: quantity}
		stock, err := idemsql.Do(ctx, db, call, func(ctx context.Context, tx *sql.Tx) (int, error) {
			return addStock(ctx, tx, quantity)
		})
		fmt.Println(stock, err)
	}
	check(db.Shutdown(ctx))
	// Output:
	// 5 <nil>
	// 5 <nil>
}

func ExampleDB_Engine() {
	db, stop := newDB(context.Background())
	defer stop()
	mux := http.NewServeMux()

	guard, err := idemhttp.New(db.Engine(), idemhttp.Options{})
	check(err)
	mux.Handle("POST /restock", guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var stock int
		err := db.Transact(r.Context(), func(ctx context.Context, tx *sql.Tx) (err error) {
			stock, err = addStock(ctx, tx, 5)
			return err
		})
		if err != nil {
			http.Error(w, "try again", http.StatusInternalServerError)
			return
		}
		fmt.Fprintln(w, stock)
	})))

	for _, key := range []string{"a", "a", "b"} {
		r, w := httptest.NewRequestWithContext(context.Background(), "POST", "/restock", nil), httptest.NewRecorder()
		r.Header.Set("Idempotency-Key", key)
		mux.ServeHTTP(w, r)
		fmt.Print(key, ": ", w.Body)
	}
	// Output:
	// a: 5
	// a: 5
	// b: 10
}

type Bank struct{ down bool }

func (b *Bank) Charge(context.Context, int, string) (string, error) {
	if b.down = !b.down; b.down {
		return "", errors.New("the bank did not answer")
	}
	return "ch_1", nil
}

func reserve(ctx context.Context, tx *sql.Tx) (int, error) { return addStock(ctx, tx, -1) }

func confirm(_ context.Context, _ *sql.Tx, charge string) (string, error) {
	return "paid by " + charge, nil
}

func ExampleStep() {
	ctx, bank, key, amount := context.Background(), &Bank{}, "order-7", 500
	db, stop := newDB(ctx)
	defer stop()
	store := memstore.New(memstore.Options{})
	engine, err := idem.New(store, idem.Options{})
	check(err)

	for range 2 {
		call := idem.Call{Op: "pay", Key: key, Input: amount, Policy: idem.Policy{OnFailure: idem.Rerun}}
		receipt, err := idem.Do(ctx, engine, call, func(ctx context.Context) (string, error) {
			if _, err := idemsql.Step(ctx, db, "reserve", reserve); err != nil {
				return "", err
			}
			charge, err := idem.Step(ctx, "charge", func(ctx context.Context) (string, error) {
				return bank.Charge(ctx, amount, idem.ChildKey(ctx, "bank"))
			})
			if err != nil {
				return "", err
			}
			return idemsql.Step(ctx, db, "confirm", func(ctx context.Context, tx *sql.Tx) (string, error) {
				return confirm(ctx, tx, charge)
			})
		})
		fmt.Printf("%q %v\n", receipt, err)
	}
	fmt.Println(idemsql.Step(ctx, db, "look", func(ctx context.Context, tx *sql.Tx) (int, error) { return addStock(ctx, tx, 0) }))
	check(errors.Join(engine.Shutdown(ctx), store.Close()))
	// Output:
	// "" the bank did not answer
	// "paid by ch_1" <nil>
	// -1 <nil>
}

func ExampleTable() {
	db, stop := newDB(context.Background())
	defer stop()
	check(db.Transact(context.Background(), func(ctx context.Context, tx *sql.Tx) error {
		var amount, tea, pots, price int

		orders, skus := db.Table("orders"), db.Table("skus")
		created, err := orders.InsertOrGet(ctx, tx, idemsql.Values{"id": "A-7"}, idemsql.Values{"amount": 500}, idemsql.Into{"amount": &amount})
		check(err)
		err = skus.Update(ctx, tx, idemsql.Values{"sku": "tea"}, 1, idemsql.Values{"price": 550})
		check(err)
		err = skus.Modify(ctx, tx, idemsql.Values{"sku": "tea"}, idemsql.Into{"price": &price}, func() (idemsql.Values, error) {
			return idemsql.Values{"price": price * 2}, nil
		})
		check(err)
		err = skus.Lock(ctx, tx, 2*time.Second,
			idemsql.Row{Key: idemsql.Values{"sku": "tea"}, Into: idemsql.Into{"stock": &tea}},
			idemsql.Row{Key: idemsql.Values{"sku": "pot"}, Into: idemsql.Into{"stock": &pots}})
		check(err)

		machine, err := orders.Machine("state", idemsql.States{Initial: "created", Transitions: []idemsql.Transition{
			{From: "created", To: "paid"}, {From: "paid", To: "shipped"}, {From: "created", To: "cancelled"},
		}})
		check(err)
		applied, err := machine.Move(ctx, tx, idemsql.Values{"id": "A-7"}, "paid", nil)

		fmt.Println(created, amount, price, tea, pots, applied)
		fmt.Print(machine.Mermaid())
		return err
	}))
	// Output:
	// true 500 550 0 3 true
	// stateDiagram-v2
	//     [*] --> created
	//     created --> paid
	//     paid --> shipped
	//     created --> cancelled
	//     shipped --> [*]
	//     cancelled --> [*]
}
