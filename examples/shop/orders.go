package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"net/http"

	"github.com/idem/idem/idemsql"
)

type newOrder struct {
	ID       name  `json:"order_id"`
	SKU      name  `json:"sku"`
	Quantity int64 `json:"quantity"`
}

type order struct {
	newOrder
	State   string   `json:"state"`
	History []string `json:"history"`
}

// placeOrder needs no idempotency key, because the order's id serves as one. An error undoes the insert.
func (s *shop) placeOrder(ctx context.Context, tx *sql.Tx, in input[newOrder]) (answer[order], error) {
	wanted, stored := in.body, newOrder{ID: in.body.ID}
	if err := cmp.Or(wanted.ID.check("order_id"), wanted.SKU.check("sku"), checkQuantity(wanted.Quantity)); err != nil {
		return answer[order]{}, err
	}
	created, err := s.orders.InsertOrGet(ctx, tx, idemsql.Values{"id": wanted.ID},
		idemsql.Values{"sku": wanted.SKU, "quantity": wanted.Quantity, "state": orderStates.Initial},
		idemsql.Into{"sku": &stored.SKU, "quantity": &stored.Quantity})
	switch {
	case err != nil:
		return answer[order]{}, err
	case stored != wanted:
		return answer[order]{}, refusal{http.StatusUnprocessableEntity, "this order_id belongs to a different order"}
	case !created:
		return s.showOrder(ctx, tx, input[none]{name: string(wanted.ID)})
	}

	var stock int64
	if err := s.skus.Lock(ctx, tx, 0, idemsql.Row{Key: idemsql.Values{"sku": wanted.SKU}, Into: idemsql.Into{"stock": &stock}}); err != nil {
		return answer[order]{}, err
	}
	if stock < wanted.Quantity {
		return answer[order]{}, refusal{http.StatusConflict, "sold out"}
	}
	placed := order{wanted, orderStates.Initial, []string{orderStates.Initial}}
	return answer[order]{http.StatusCreated, placed}, s.addStock(ctx, tx, string(wanted.SKU), -wanted.Quantity)
}

type payment struct {
	TransactionID name `json:"transaction_id"`
}

// pay marks an order as paid. Two unique indexes make sure that a payment provider's
// transaction pays only one order, and that an order is paid by only one transaction.
func (s *shop) pay(ctx context.Context, tx *sql.Tx, in input[payment]) (answer[order], error) {
	if err := in.body.TransactionID.check("transaction_id"); err != nil {
		return answer[order]{}, err
	}
	_, err := s.states.Move(ctx, tx, idemsql.Values{"id": in.name}, "paid", nil)
	if err != nil {
		return answer[order]{}, err
	}
	var paidFor string
	_, err = s.payments.InsertOrGet(ctx, tx, idemsql.Values{"transaction_id": in.body.TransactionID},
		idemsql.Values{"order_id": in.name}, idemsql.Into{"order_id": &paidFor})
	switch {
	case errors.Is(err, idemsql.ErrOtherIndex):
		return answer[order]{}, refusal{http.StatusConflict, "another transaction has paid this order"}
	case err != nil:
		return answer[order]{}, err
	case paidFor != in.name:
		return answer[order]{}, refusal{http.StatusConflict, "this transaction has paid another order"}
	}
	return s.showOrder(ctx, tx, input[none]{name: in.name})
}

// cancel returns the stock only if this call has made the move, so a repeat does not return it again.
func (s *shop) cancel(ctx context.Context, tx *sql.Tx, in input[none]) (answer[order], error) {
	applied, err := s.states.Move(ctx, tx, idemsql.Values{"id": in.name}, "cancelled", nil)
	if err != nil {
		return answer[order]{}, err
	}
	cancelled, err := s.showOrder(ctx, tx, in)
	if err == nil && applied {
		err = s.addStock(ctx, tx, string(cancelled.body.SKU), cancelled.body.Quantity)
	}
	return cancelled, err
}

func (s *shop) showOrder(ctx context.Context, tx *sql.Tx, in input[none]) (answer[order], error) {
	o := order{newOrder: newOrder{ID: name(in.name)}, History: []string{orderStates.Initial}}
	if err := tx.QueryRowContext(ctx, s.bind(`SELECT sku, quantity FROM orders WHERE id = $1`), in.name).Scan(&o.SKU, &o.Quantity); err != nil {
		return answer[order]{}, err
	}
	moves, err := s.states.History(ctx, tx, idemsql.Values{"id": in.name})
	for _, move := range moves {
		o.History = append(o.History, move.State)
	}
	o.State = o.History[len(o.History)-1]
	return answer[order]{http.StatusOK, o}, err
}
