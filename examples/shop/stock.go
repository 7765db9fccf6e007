package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/idem/idem/idemsql"
)

type sku struct {
	Stock   int64       `json:"stock"`
	Price   json.Number `json:"price"` // kept as its text, so that no cent is rounded
	Version int64       `json:"version"`
}

// restock adds to the stock, so by itself it is not safe to repeat. The guard in front of it
// commits the response together with the writes, and answers a repeat with that response.
func (s *shop) restock(ctx context.Context, tx *sql.Tx, in input[struct{ Quantity int64 }]) (answer[sku], error) {
	if err := checkQuantity(in.body.Quantity); err != nil {
		return answer[sku]{}, err
	}
	key := idemsql.Values{"sku": in.name}
	// Lock the row first. On MySQL, two transactions that had both only read it would deadlock when they write it.
	err := s.skus.Lock(ctx, tx, 0, idemsql.Row{Key: key})
	if errors.Is(err, idemsql.ErrNotFound) {
		_, err = s.skus.InsertOrGet(ctx, tx, key, idemsql.Values{"stock": 0, "price": "0", "version": 1}, nil)
	}
	if err == nil {
		err = s.addStock(ctx, tx, in.name, in.body.Quantity)
	}
	if err != nil {
		return answer[sku]{}, err
	}
	return s.showSKU(ctx, tx, input[none]{name: in.name})
}

func (s *shop) addStock(ctx context.Context, tx *sql.Tx, name string, quantity int64) error {
	_, err := tx.ExecContext(ctx, s.bind(`UPDATE skus SET stock = stock + $1 WHERE sku = $2`), quantity, name)
	return err
}

func (s *shop) showSKU(ctx context.Context, tx *sql.Tx, in input[none]) (answer[sku], error) {
	var found sku
	err := tx.QueryRowContext(ctx, s.bind(`SELECT stock, price, version FROM skus WHERE sku = $1`), in.name).Scan(&found.Stock, &found.Price, &found.Version)
	return answer[sku]{http.StatusOK, found}, err
}

type newPrice struct {
	Price   json.Number
	Version *int64
}

// setPrice changes the price only if the row still has the version that the caller has seen.
func (s *shop) setPrice(ctx context.Context, tx *sql.Tx, in input[newPrice]) (answer[sku], error) {
	price := in.body.Price.String()
	if price == "" || len(price) > 40 || strings.HasPrefix(price, "-") || in.body.Version == nil {
		return answer[sku]{}, refusal{http.StatusBadRequest, "give a price that is not negative, and the version that you saw"}
	}
	if err := s.skus.Update(ctx, tx, idemsql.Values{"sku": in.name}, *in.body.Version, idemsql.Values{"price": price}); err != nil {
		return answer[sku]{}, err
	}
	return s.showSKU(ctx, tx, input[none]{name: in.name})
}

func checkQuantity(quantity int64) error {
	if quantity < 1 || quantity > 1e9 {
		return refusal{http.StatusBadRequest, "the quantity must be from 1 to 1,000,000,000"}
	}
	return nil
}
