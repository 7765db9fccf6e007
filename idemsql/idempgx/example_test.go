package idempgx_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/idemsql/idempgx"
)

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	check(err)
	defer pool.Close()
	db, err := idempgx.New(ctx, pool, idemsql.Options{})
	check(err)
	defer func() { check(db.Shutdown(ctx)) }()

	call := idem.Call{Op: "restock", Key: "delivery-7", Input: 5}
	stock, err := idemsql.Do(ctx, db, call, func(ctx context.Context, tx pgx.Tx) (stock int, err error) {
		err = tx.QueryRow(ctx, `UPDATE skus SET stock = stock + 5 WHERE sku = 'tea' RETURNING stock`).Scan(&stock)
		return stock, err
	})
	fmt.Println(stock, err)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
