package guardtest

import (
	"context"
	"database/sql"
	"net/http"
	"path/filepath"

	_ "github.com/ncruces/go-sqlite3/driver" // the application's database

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
)

// deadlock is an error as PostgreSQL's drivers give it.
type deadlock struct{}

func (deadlock) Error() string    { return "deadlock detected" }
func (deadlock) SQLState() string { return "40P01" }

func transaction(s *suite) {
	pool := testkit.Must(sql.Open("sqlite3", "file:"+filepath.Join(s.TempDir(), "app.db")))
	defer pool.Close()
	db := testkit.Must(idemsql.New(s.Context(), pool, idemsql.Options{}))
	defer func() { testkit.Check(db.Shutdown(s.Context())) }()
	testkit.Must(pool.ExecContext(s.Context(), "CREATE TABLE orders (n)"))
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
	var orders int
	testkit.Check(pool.QueryRowContext(s.Context(), "SELECT count(*) FROM orders").Scan(&orders))
	if orders != 1 {
		s.Errorf("%d orders", orders)
	}
}
