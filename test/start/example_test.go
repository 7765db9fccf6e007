// This is the program of docs/start.md. It stands here to be vetted and linted, and start_test.go in the parent directory runs it.

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/store/sqlitestore"
)

func main() {
	store, err := sqlitestore.Open(context.Background(), "shop.db")
	if err != nil {
		log.Fatal(err)
	}
	engine, err := idem.New(store, idem.Options{})
	if err != nil {
		log.Fatal(err)
	}
	guard, err := idemhttp.New(engine, idemhttp.Options{Labels: []string{"json:item"}})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("POST /orders", guard.Wrap(http.HandlerFunc(takeOrder)))
	log.Fatal(http.ListenAndServe("127.0.0.1:8090", mux))
}

// takeOrder knows nothing about keys. Every call takes a new order.
func takeOrder(w http.ResponseWriter, r *http.Request) {
	var order struct{ Item string }
	if err := json.NewDecoder(r.Body).Decode(&order); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	log.Printf("took an order for %q", order.Item)
	if order.Item == "dynamite" {
		panic("a crash after taking the order, and before answering")
	}
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintln(w, "ordered", order.Item)
}
