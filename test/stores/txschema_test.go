//go:build unix

package stores_test

import (
	"context"
	"database/sql"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
)

var txBackends = []backend{sqlite, postgres, mysql, mariadb}

func (db database) address() string {
	if db.server == nil {
		return ""
	}
	return db.server.Address
}

func (db database) family() idemsql.Family {
	scheme, _, _ := strings.Cut(db.url, ":")
	return idemsql.Family(scheme)
}

func (db database) script(t *testing.T, text string) {
	t.Helper()
	if db.server == nil {
		testkit.Must(db.pool(t, "").ExecContext(t.Context(), text))
	} else {
		testkit.Check(db.exec(text))
	}
}

func TestTransactionTablesAreCreatedAtOnceAndNewerOnesRefused(t *testing.T) {
	onEach(t, append(txBackends, serializable, pgbouncer), func(t *testing.T, db database) {
		var instances sync.WaitGroup
		for range 4 {
			pool := db.pool(t, db.address())
			instances.Go(func() {
				testkit.Check(testkit.Must(idemsql.New(t.Context(), pool, idemsql.Options{})).Shutdown(t.Context()))
			})
		}
		instances.Wait()
		db.script(t, idemsql.Schema(db.family())+"INSERT INTO idem_sql_schema VALUES (2)")
		wantError(t, failureOf(idemsql.New(t.Context(), db.pool(t, db.address()), idemsql.Options{})), "upgrade idem")
	})
}

// The tables and rows in these files are those of schema 1, and never change: each must open in every later release.
func TestTransactionSchema1StillOpens(t *testing.T) {
	onEach(t, txBackends, func(t *testing.T, db database) {
		db.script(t, string(testkit.Must(os.ReadFile("testdata/idemsql-"+string(db.family())+"1.sql"))))
		opened := testkit.Must(idemsql.New(t.Context(), db.pool(t, db.address()), idemsql.Options{}))
		defer func() { testkit.Check(opened.Shutdown(t.Context())) }()
		got, err := idemsql.Do(t.Context(), opened, idem.Call{Op: "pay", Scope: "ada", Key: "k", Input: 500}, func(context.Context, *sql.Tx) (string, error) {
			return "run again", nil
		})
		var history []idemsql.Entry
		testkit.Check(opened.Transact(t.Context(), func(ctx context.Context, tx *sql.Tx) (err error) {
			history, err = testkit.Must(opened.Table("orders").Machine("state", orderStates)).History(ctx, tx, values{"id": 7})
			return err
		}))
		if got != "receipt" || err != nil || len(history) != 1 || history[0].State != "paid" {
			t.Errorf("got %q, %v, and the history %v", got, err, history)
		}
	})
}
