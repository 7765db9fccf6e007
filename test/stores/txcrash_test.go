//go:build unix

package stores_test

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

var boundaries = []string{"start", "in-reserve", "after-reserve", "before-bank", "after-bank", "after-charge", "in-confirm", "after-confirm", "done"}

// payment is the program that is crashed. It takes the database and its address, the bank, the key, and where to die.
func payment(t *testing.T, args []string) {
	t.Helper()
	db, bank, key := database{url: args[0]}, args[2], args[3]
	if args[1] != "-" {
		db.server = &testserver.Server{Address: args[1]}
	}
	at := func(boundary string) {
		if boundary == args[4] {
			testkit.Check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
			select {}
		}
	}
	tables := testkit.Must(idemsql.New(t.Context(), db.pool(t, db.address()), idemsql.Options{}))
	engine := testkit.NewInstance(t, open(t, db.url), idem.Options{Policy: idem.Policy{OnFailure: idem.Rerun, Lease: time.Second, Timeout: 2 * time.Second}}).Engine
	write := func(ctx context.Context, name, note string) error {
		return failureOf(idemsql.Step(ctx, tables, name, func(ctx context.Context, tx *sql.Tx) (int, error) {
			defer at("in-" + name)
			return 0, standard.exec(ctx, tx, fmt.Sprintf("INSERT INTO writes VALUES ('%s', '%s')", key, note))
		}))
	}
	pay := func(ctx context.Context) (string, error) {
		at("start")
		if err := write(ctx, "reserve", "reserved"); err != nil {
			return "", err
		}
		at("after-reserve")
		charge, err := idem.Step(ctx, "charge", func(ctx context.Context) (string, error) {
			at("before-bank")
			defer at("after-bank")
			answer := testkit.Post(t, bank, idem.ChildKey(ctx, "bank"), key)
			return answer.Body, answer.Err
		})
		if err != nil {
			return "", err
		}
		at("after-charge")
		defer at("after-confirm")
		return charge, write(ctx, "confirm", charge)
	}
	testkit.Eventually(t, "the payment", func() bool {
		time.Sleep(50 * time.Millisecond)
		return failureOf(idem.Do(t.Context(), engine, idem.Call{Op: "pay", Key: key}, pay)) == nil
	})
	at("done")
}

func TestPaymentThatCrashesAtEachBoundaryIsChargedOnce(t *testing.T) {
	if args := os.Getenv("PAYMENT"); args != "" {
		payment(t, strings.Fields(args))
		return
	}
	onEach(t, []backend{sqlite, postgres, mysql}, func(t *testing.T, db database) {
		var charges atomic.Int32
		guard := testkit.Must(idemhttp.New(testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{}).Engine, idemhttp.Options{Required: true}))
		bank := httptest.NewServer(guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "charge-", charges.Add(1)) })))
		defer bank.Close()
		db.script(t, "CREATE TABLE writes (payment VARCHAR(20), note VARCHAR(20))")

		var payments sync.WaitGroup
		for _, boundary := range boundaries {
			payments.Go(func() {
				for _, crash := range []string{boundary, "never"} {
					process := exec.CommandContext(t.Context(), testkit.Must(os.Executable()), "-test.run=^TestPaymentThatCrashes")
					process.Env = append(os.Environ(), fmt.Sprint("PAYMENT=", db.url, " ", cmp.Or(db.address(), "-"), " ", bank.URL, " ", boundary, " ", crash))
					output, err := process.CombinedOutput()
					if exit, _ := errors.AsType[*exec.ExitError](err); (exit != nil && !exit.Exited()) != (crash != "never") || err != nil && crash == "never" {
						t.Errorf("with a crash at %s: %v\n%s", crash, err, output)
					}
				}
			})
		}
		payments.Wait()
		var rows, distinct, notes int
		testkit.Check(db.pool(t, db.address()).QueryRowContext(t.Context(), "SELECT count(*), count(DISTINCT payment), count(DISTINCT note) FROM writes").Scan(&rows, &distinct, &notes))
		if n := len(boundaries); int(charges.Load()) != n || rows != 2*n || distinct != n || notes != n+1 {
			t.Errorf("%d payments made %d charges, and %d writes for %d payments with %d notes", n, charges.Load(), rows, distinct, notes)
		}
	})
}
