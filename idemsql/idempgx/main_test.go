//go:build unix

package idempgx_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/idemsql/idempgx"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

var (
	server    *testserver.Server
	errServer error
)

func TestMain(m *testing.M) {
	server, errServer = testserver.Postgres()
	if errServer == nil {
		defer server.Stop()
	}
	m.Run()
}

// app is a database of its own with one counter. Its pool has a single connection,
// so that under load each commit begins another caller's transaction.
type app struct {
	*idemsql.DB[pgx.Tx]
	t           *testing.T
	pool, admin *pgxpool.Pool
}

func newApp(t *testing.T, configure func(*pgxpool.Config)) *app {
	t.Helper()
	testserver.Need(t, errServer)
	name := "db_" + strings.ToLower(rand.Text())
	testkit.Check(testserver.ExecPostgres(t.Context(), testserver.PostgresURL(server.Address, "postgres"), "CREATE DATABASE "+name))
	url := testserver.PostgresURL(server.Address, name)
	a := &app{t: t, admin: testkit.Must(pgxpool.New(t.Context(), url))}
	t.Cleanup(a.admin.Close)
	testkit.Must(a.admin.Exec(t.Context(), `CREATE TABLE counter AS SELECT 0 AS n`))

	config := testkit.Must(pgxpool.ParseConfig(url + "&pool_max_conns=1"))
	configure(config)
	a.pool = testkit.Must(pgxpool.NewWithConfig(t.Context(), config))
	t.Cleanup(a.pool.Close)
	a.DB = testkit.Must(idempgx.New(t.Context(), a.pool, idemsql.Options{Engine: idem.Options{Logger: new(testkit.Log).Logger()}}))
	t.Cleanup(func() { testkit.Check(a.Shutdown(context.Background())) })
	return a
}

func keyed(key string) idem.Call { return idem.Call{Op: "count", Key: key} }

func (a *app) count(ctx context.Context, tx pgx.Tx) (string, error) {
	_, err := tx.Exec(ctx, `UPDATE counter SET n = n + 1`)
	return "counted", err
}

func (a *app) number(query string) (n int) {
	testkit.Check(a.admin.QueryRow(a.t.Context(), query).Scan(&n))
	return n
}

func (a *app) wantCount(want int) {
	a.t.Helper()
	if got := a.number(`SELECT n FROM counter`); got != want {
		a.t.Fatalf("the counter is %d, want %d", got, want)
	}
}
