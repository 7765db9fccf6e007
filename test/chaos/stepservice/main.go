// Command stepservice is a service whose work has three steps. The chaos tests kill it and cut it off from its store.
// It has a route for each failure policy, with and without a recover hook, and serves the admin API.
package main

import (
	"context"
	"database/sql"
	"flag"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/storeurl"
)

var (
	storeURL = flag.String("store", "", "the URL of the store")
	driver   = flag.String("driver", "", "the database/sql driver of the service's own database")
	dsn      = flag.String("dsn", "", "the data source of that database")
	bankURL  = flag.String("bank", "", "the URL of the bank")
	lease    = flag.Duration("lease", 0, "the policy's lease")
	timeout  = flag.Duration("timeout", 0, "the policy's timeout")
	wait     = flag.Duration("wait", 0, "the policy's wait")
)

func main() {
	flag.Parse()
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	log.Fatal(serve(context.Background()))
}

func serve(ctx context.Context) error {
	engine, err := openEngine(ctx)
	if err != nil {
		return err
	}
	work, err := openPayouts(ctx)
	if err != nil {
		return err
	}
	handler, err := routes(engine, work)
	if err != nil {
		return err
	}
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	log.Printf("listening on http://%s", socket.Addr())
	return http.Serve(socket, handler)
}

func openEngine(ctx context.Context) (*idem.Engine, error) {
	url, err := storeurl.Parse(*storeURL)
	if err != nil {
		return nil, err
	}
	store, err := url.Open(ctx, slog.Default())
	if err != nil {
		return nil, err
	}
	return idem.New(store, idem.Options{Policy: idem.Policy{Lease: *lease, Timeout: *timeout, Wait: *wait}})
}

func openPayouts(ctx context.Context) (*payouts, error) {
	const connections = 8
	pool, err := sql.Open(*driver, *dsn)
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	db, err := idemsql.New(ctx, pool, idemsql.Options{})
	if err != nil {
		return nil, err
	}
	bank := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute}}
	return &payouts{pool: pool, db: db, bank: bank}, nil
}

func routes(engine *idem.Engine, work *payouts) (http.Handler, error) {
	admin, err := idemadmin.New(engine, idemadmin.Options{})
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/api/", admin)
	hold, rerun := idem.Policy{OnFailure: idem.Hold}, idem.Policy{OnFailure: idem.Rerun}
	for path, options := range map[string]idemhttp.Options{
		"/hold":       {Policy: hold},
		"/hold/hook":  {Policy: hold, Recover: work.findOut},
		"/rerun":      {Policy: rerun},
		"/rerun/hook": {Policy: rerun, Recover: work.findOut},
	} {
		guard, err := idemhttp.New(engine, options)
		if err != nil {
			return nil, err
		}
		mux.Handle("POST "+path, guard.Wrap(work))
	}
	return mux, nil
}
