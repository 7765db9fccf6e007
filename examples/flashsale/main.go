// Command flashsale sells scarce products from any number of instances. It shows three defences:
//
//   - A lock for each product lets only one buyer at a time read and change the stock.
//   - A request id makes a retry harmless.
//   - A fencing token, which rises with each grant of the lock, makes the database refuse a holder that has lost the lock.
//
// To try it:
//
//	go run ./examples/flashsale --listen 127.0.0.1:3000 --db sale.db --store redis://127.0.0.1:6379
//	curl 127.0.0.1:3000/products/tea/buy --json '{"request_id":"r-1"}'
//	curl 127.0.0.1:3000/products/tea
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/redisstore"
	"github.com/idem/idem/store/sqlitestore"
)

var (
	listen    = flag.String("listen", "127.0.0.1:3000", "the address to serve on")
	file      = flag.String("db", "sale.db", "the SQLite file with the stock")
	storeURL  = flag.String("store", "sqlite:locks.db", "where the locks are: sqlite:PATH or redis://…")
	lease     = flag.Duration("lease", 5*time.Second, "how soon a paused instance loses its lock")
	stock     = flag.Int("stock", 100, "how much tea a new sale has")
	checkTime = flag.Duration("check-time", 10*time.Millisecond, "how long the check of a buyer takes, between reading the stock and writing it")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

type backend interface {
	lock.Backend
	io.Closer
}

func openLocks(ctx context.Context) (backend, error) {
	if path, isFile := strings.CutPrefix(*storeURL, "sqlite:"); isFile {
		return sqlitestore.Open(ctx, path)
	}
	return redisstore.Open(ctx, *storeURL, redisstore.Options{})
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	store, err := openLocks(ctx)
	if err != nil {
		return err
	}
	defer store.Close()
	s := &sale{}
	s.locker, err = lock.New(store, lock.Options{Policy: lock.Policy{Lease: *lease, Wait: 30 * time.Second}})
	if err != nil {
		return err
	}
	path := (&url.URL{Path: *file}).EscapedPath()
	s.pool, err = sql.Open("sqlite3", "file:"+path+"?_pragma=busy_timeout(3000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)")
	if err != nil {
		return err
	}
	defer s.pool.Close()
	s.db, err = idemsql.New(ctx, s.pool, idemsql.Options{})
	if err != nil {
		return err
	}
	if err := s.open(ctx); err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /products/{sku}/buy", s.serveBuy)
	mux.HandleFunc("GET /products/{sku}", s.serveProduct)

	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", *listen)
	if err != nil {
		return err
	}
	log.Printf("listening on http://%s", socket.Addr())
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(socket) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), 70*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace), s.locker.Shutdown(grace), s.db.Shutdown(grace))
}
