// Command txservice is the service that the chaos tests crash. Each run of its
// handler adds a row to the table runs, in the transaction that holds its record.
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/sqlkit"
)

func main() {
	driver, dsn := flag.String("driver", "", "a database/sql driver"), flag.String("dsn", "", "its data source")
	flag.Parse()
	log.Fatal(serve(context.Background(), *driver, *dsn))
}

func serve(ctx context.Context, driver, dsn string) error {
	const connections = 8
	pool, err := sql.Open(driver, dsn)
	if err != nil {
		return err
	}
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	db, err := idemsql.New(ctx, pool, idemsql.Options{})
	if err != nil {
		return err
	}
	guard, err := idemhttp.New(db.Engine(), idemhttp.Options{Policy: idem.Policy{Timeout: 2 * time.Second, Wait: 200 * time.Millisecond}})
	if err != nil {
		return err
	}
	insert := "INSERT INTO runs VALUES (?, ?, ?, ?)"
	if driver == "pgx" {
		insert = sqlkit.Numbered(insert, 4)
	}
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	log.Printf("listening on http://%s", socket.Addr())
	return http.Serve(socket, guard.Wrap(work(db, insert)))
}

// work adds its row, and then answers with the status that the request asks for. So after a 429 there is a row to roll back.
func work(db *idemsql.DB[*sql.Tx], insert string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		takes, _ := time.ParseDuration(r.Header.Get("X-Takes")) // the tests always send both headers
		status, _ := strconv.Atoi(r.Header.Get("X-Status"))
		answer := rand.Text()
		body, err := io.ReadAll(r.Body)
		if err == nil {
			err = db.Transact(r.Context(), func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, insert, r.Header.Get("Idempotency-Key"), r.Header.Get("Authorization"), string(body), answer)
				return err
			})
		}
		time.Sleep(takes)
		if err != nil {
			status = http.StatusTooManyRequests
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, answer) // the guard buffers it
	}
}
