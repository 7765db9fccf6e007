//go:build unix

package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/idemsql/idempgx"
)

func txRows() []row {
	first := standardLoad()
	first.duration = 3 * time.Second
	replay, alone, large := first, first, first
	replay.keys = 1280
	alone.callers, alone.duration = 1, 1500*time.Millisecond
	large.callers, large.body = 8, largeRequest()
	compare := func(name string, target float64, l load, ours func(string) side) row {
		on := func(open func(string) side) func() float64 {
			return func() float64 { return inPostgres(func(url string) float64 { return l.rate(open(url)) }) }
		}
		return row{name: name, unit: "ops/s", target: target, rounds: 5, idem: on(ours), peer: on(txRecipe)}
	}
	return []row{
		compare("tx/postgres", 1.4, first, txDo),
		compare("tx/no-record", 0, first, txBare),
		compare("tx/replay", 0, replay, txDo),
		compare("tx/1MiB", 0, large, txDo),
		compare("tx/handler", 0, first, txHandler),
		compare("one-caller/tx/postgres", 0.9, alone, txDo),
	}
}

func paymentsPool(url string) *pgxpool.Pool {
	config := must(pgxpool.ParseConfig(url))
	config.MaxConns = recipeConnections
	pool := must(pgxpool.NewWithConfig(context.Background(), config))
	must(pool.Exec(context.Background(), `CREATE TABLE payments (id bigserial PRIMARY KEY, reference text NOT NULL, amount bigint NOT NULL)`))
	return pool
}

// pay is the business transaction's one write.
func (s *service) pay(ctx context.Context, tx pgx.Tx, request []byte) ([]byte, error) {
	_, err := tx.Exec(ctx, `INSERT INTO payments (reference, amount) VALUES ($1, 2599)`, string(request[keyAt:keyAt+uuidSize]))
	return s.work(nil, request), err
}

// txRecipe is the usual five round trips: BEGIN, the claim, the work, the result and COMMIT.
func txRecipe(url string) side {
	s, ctx, pool := &service{}, context.Background(), paymentsPool(url)
	must(pool.Exec(ctx, `CREATE TABLE idempotency (key text PRIMARY KEY, response bytea, created_at timestamptz NOT NULL DEFAULT now())`))
	return side{service: s, close: pool.Close, newSender: func() sender {
		return func(key string, body []byte) (status int, response []byte) {
			tx := must(pool.Begin(ctx))
			if must(tx.Exec(ctx, `INSERT INTO idempotency (key) VALUES ($1) ON CONFLICT DO NOTHING`, key)).RowsAffected() == 0 {
				check(tx.QueryRow(ctx, `SELECT response FROM idempotency WHERE key = $1`, key).Scan(&response))
			} else {
				response = must(s.pay(ctx, tx, body))
				must(tx.Exec(ctx, `UPDATE idempotency SET response = $2 WHERE key = $1`, key, response))
			}
			check(tx.Commit(ctx))
			return 201, response
		}
	}}
}

// txBare is the business transaction by itself, which no way of keeping a record can beat.
func txBare(url string) side {
	s, ctx, pool := &service{}, context.Background(), paymentsPool(url)
	return side{service: s, unguarded: true, close: pool.Close, newSender: func() sender {
		return func(_ string, body []byte) (int, []byte) {
			tx := must(pool.Begin(ctx))
			response := must(s.pay(ctx, tx, body))
			check(tx.Commit(ctx))
			return 201, response
		}
	}}
}

func openPayments(url string) (db *idemsql.DB[pgx.Tx], closeAll func()) {
	pool := paymentsPool(url)
	db = must(idempgx.New(context.Background(), pool, idemsql.Options{}))
	return db, func() {
		check(db.Shutdown(context.Background()))
		pool.Close()
	}
}

func txDo(url string) side {
	s := &service{}
	db, closeAll := openPayments(url)
	return side{service: s, close: closeAll, newSender: func() sender {
		return func(key string, body []byte) (int, []byte) {
			call := idem.Call{Op: "pay", Key: key, Input: json.RawMessage(body)}
			return 201, must(idemsql.Do(context.Background(), db, call, func(ctx context.Context, tx pgx.Tx) (json.RawMessage, error) {
				return s.pay(ctx, tx, body)
			}))
		}
	}}
}

func txHandler(url string) side {
	s := &service{}
	db, closeAll := openPayments(url)
	handler := must(idemhttp.New(db.Engine(), idemhttp.Options{})).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var response []byte
		body := must(io.ReadAll(r.Body))
		check(db.Transact(r.Context(), func(ctx context.Context, tx pgx.Tx) (err error) {
			response, err = s.pay(ctx, tx, body)
			return err
		}))
		w.WriteHeader(http.StatusCreated)
		must(w.Write(response))
	}))
	return side{service: s, close: closeAll, newSender: httpSenders(handler)}
}
