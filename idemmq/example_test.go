package idemmq_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/idem/idem/idemmq"
	"github.com/idem/idem/idemsql"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func openBooks(ctx context.Context) (db *idemsql.DB[*sql.Tx], pool *sql.DB, stop func()) {
	pool, err := sql.Open("sqlite3", ":memory:")
	check(err)
	pool.SetMaxOpenConns(1)
	_, err = pool.ExecContext(ctx, `CREATE TABLE charges (details BLOB)`)
	check(err)
	db, err = idemsql.New(ctx, pool, idemsql.Options{})
	check(err)
	return db, pool, func() { check(errors.Join(db.Shutdown(ctx), pool.Close())) }
}

func charge(ctx context.Context, tx *sql.Tx, details []byte) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO charges VALUES (?)`, details)
	return err
}

// delivery stands for the message of a broker's client.
type delivery struct {
	Topic, Tag, Key string
	Body            []byte
}

func (d *delivery) Ack()                               { fmt.Println("acknowledged", d.Key) }
func (d *delivery) RedeliverAfter(pause time.Duration) { fmt.Println(d.Key, "comes again in", pause) }

// Any broker plugs in with a function that describes its messages, and a branch on the outcome.
func ExampleNew() {
	ctx := context.Background()
	db, pool, stop := openBooks(ctx)
	defer stop()
	engine := db.Engine()
	var work idemmq.Work[*delivery] = func(ctx context.Context, d *delivery) ([]byte, error) {
		return nil, db.Transact(ctx, func(ctx context.Context, tx *sql.Tx) error { return charge(ctx, tx, d.Body) })
	}

	consumer, err := idemmq.New(engine, idemmq.Options[*delivery]{Name: "billing"}, func(d *delivery) idemmq.Message {
		return idemmq.Message{Source: d.Topic, ID: d.Key, Envelope: []string{d.Tag}, Payload: d.Body}
	})
	check(err)
	receive := func(d *delivery) {
		if outcome := consumer.Handle(ctx, d, work); outcome.Action == idemmq.Retry {
			d.RedeliverAfter(outcome.Delay)
		} else {
			d.Ack()
		}
	}

	for range 2 {
		receive(&delivery{Topic: "orders", Tag: "placed", Key: "A-7", Body: []byte("500")})
	}
	var charges int
	check(pool.QueryRowContext(ctx, `SELECT count(*) FROM charges`).Scan(&charges))
	fmt.Println(charges, "charge")
	// Output:
	// acknowledged A-7
	// acknowledged A-7
	// 1 charge
}
