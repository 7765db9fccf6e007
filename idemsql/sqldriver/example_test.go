package sqldriver_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/idemsql/sqldriver"
)

// Queries stands for the transaction type of a library on top of database/sql.
type Queries struct{ tx *sql.Tx }

func (q *Queries) AddOrder(ctx context.Context) (id int, err error) {
	err = q.tx.QueryRowContext(ctx, `INSERT INTO orders DEFAULT VALUES RETURNING id`).Scan(&id)
	return id, err
}

// This driver gives the work a *Queries in place of a *sql.Tx.
func ExampleNewStandard() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "orders")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	pool, err := sql.Open("sqlite3", filepath.Join(dir, "orders.db"))
	check(err)
	defer pool.Close()
	_, err = pool.ExecContext(ctx, `CREATE TABLE orders (id INTEGER PRIMARY KEY)`)
	check(err)

	wrap := func(tx *sql.Tx) *Queries { return &Queries{tx} }
	unwrap := func(q *Queries) (sqldriver.Transaction, error) {
		if q == nil || q.tx == nil {
			return nil, errors.New("these queries are not in a transaction")
		}
		return q.tx, nil
	}
	db, err := idemsql.NewOnDriver(ctx, sqldriver.NewStandard(pool, wrap, unwrap), idemsql.Options{})
	check(err)
	defer func() { check(db.Shutdown(ctx)) }()

	for _, key := range []string{"first", "first", "second"} {
		id, err := idemsql.Do(ctx, db, idem.Call{Op: "order", Key: key}, func(ctx context.Context, q *Queries) (int, error) {
			return q.AddOrder(ctx)
		})
		fmt.Println(key, id, err)
	}
	// Output:
	// first 1 <nil>
	// first 1 <nil>
	// second 2 <nil>
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
