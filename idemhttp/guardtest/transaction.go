package guardtest

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"path/filepath"

	_ "github.com/ncruces/go-sqlite3/driver" // the application's database

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
)

// deadlock is an error as PostgreSQL's drivers give it.
type deadlock struct{}

func (deadlock) Error() string    { return "deadlock detected" }
func (deadlock) SQLState() string { return "40P01" }

// openShop returns a database with an empty table of orders, and a function that closes it.
func (s *suite) openShop() (pool *sql.DB, db *idemsql.DB[*sql.Tx], closeShop func()) {
	pool = testkit.Must(sql.Open("sqlite3", "file:"+filepath.Join(s.TempDir(), "app.db")))
	db = testkit.Must(idemsql.New(s.Context(), pool, idemsql.Options{}))
	testkit.Must(pool.ExecContext(s.Context(), "CREATE TABLE orders (n)"))
	return pool, db, func() { testkit.Check(errors.Join(db.Shutdown(s.Context()), pool.Close())) }
}

func countOrders(ctx context.Context, pool *sql.DB) (orders int) {
	testkit.Check(pool.QueryRowContext(ctx, "SELECT count(*) FROM orders").Scan(&orders))
	return orders
}

// unlockAfterCommit has a handler arrange its unlocking before it writes, with a key and without one.
func unlockAfterCommit(s *suite) {
	pool, db, closeShop := s.openShop()
	defer closeShop()
	ordersAtUnlock := make(chan int, 1)
	s.startOn(db.Engine(), idemhttp.Options{}, func(c Call) {
		testkit.Check(idem.AfterTransaction(c.Context(), func() { ordersAtUnlock <- countOrders(s.Context(), pool) }))
		testkit.Check(db.Transact(c.Context(), func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES (1)")
			return err
		}))
		created(c)
	})
	for before, headers := range [][]string{{theKey}, nil} {
		s.send("POST", "/items/7", "{}", headers...).WantFresh(s, 201)
		if orders := <-ordersAtUnlock; orders != before+1 {
			s.Errorf("with the headers %q, the unlocking saw %d orders", headers, orders)
		}
	}
}

func transaction(s *suite) {
	pool, db, closeShop := s.openShop()
	defer closeShop()
	s.startOn(db.Engine(), idemhttp.Options{}, func(c Call) {
		_ = db.Transact(c.Context(), func(ctx context.Context, tx *sql.Tx) error { // a careless handler
			testkit.Must(tx.ExecContext(ctx, "INSERT INTO orders VALUES (1)"))
			if s.runs.Load() == 1 {
				return deadlock{}
			}
			return nil
		})
		created(c)
	})
	if !s.framework.Repeats {
		s.post().WantRefusal(s, http.StatusServiceUnavailable, "rolled-back", true)
	}
	first := s.post().WantFresh(s, 201)
	s.post().WantReplayOf(s, first)
	if orders := countOrders(s.Context(), pool); orders != 1 {
		s.Errorf("%d orders", orders)
	}
}
