//go:build unix

package brokers_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/driver"

	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
)

const (
	victimVariable = "IDEM_TEST_VICTIM"
	orders         = 12
	// Each victim dies at the third message that it handles.
	fatalMessage = 3
)

func die() {
	testkit.Check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	select {}
}

// openBooks calls afterCommit from inside each COMMIT, once that is on the disk.
func openBooks(t *testing.T, path string, afterCommit func()) (*sql.DB, *idemsql.DB[*sql.Tx]) {
	pool := testkit.Must(driver.Open("file:"+path+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)", func(conn *sqlite3.Conn) error {
		conn.WALHook(func(*sqlite3.Conn, string, int) error { afterCommit(); return nil })
		return nil
	}))
	db := testkit.Must(idemsql.New(t.Context(), pool, idemsql.Options{}))
	t.Cleanup(func() { testkit.Check(errors.Join(db.Shutdown(context.Background()), pool.Close())) })
	return pool, db
}

// charge has no unique index behind it, so a second run would show.
func charge(db *idemsql.DB[*sql.Tx], afterWrite func()) textHandler {
	return func(ctx context.Context, order string) error {
		return db.Transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO charges VALUES (?)", order)
			afterWrite()
			return err
		})
	}
}

// victim is the process that is killed. It takes the broker, its address, the queue, when to die, and the database.
func victim(t *testing.T, args []string) {
	b := brokers[slices.IndexFunc(brokers, func(b broker) bool { return b.name == args[0] })]
	var writes atomic.Int32
	dieAt := func(moment string) {
		if moment == args[3] && writes.Load() == fatalMessage {
			die()
		}
	}
	_, db := openBooks(t, args[4], func() { dieAt("after-commit") })
	t.Fatal(b.open(t, args[1], args[2]).consume(t.Context(), db.Engine(), settings{}, charge(db, func() {
		writes.Add(1)
		dieAt("before-commit")
	})))
}

func TestConsumerKilledAroundItsCommitTakesEffectExactlyOnce(t *testing.T) {
	if args := os.Getenv(victimVariable); args != "" {
		victim(t, strings.SplitN(args, " ", 5))
	}
	t.Parallel()
	for _, b := range brokers {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			address, name, path := b.address(t), uniqueName(), filepath.Join(t.TempDir(), "books.db")
			q := b.open(t, address, name)
			q.create()
			for order := range orders {
				q.publish("m"+strconv.Itoa(order), strconv.Itoa(order))
			}
			pool, db := openBooks(t, path, func() {})
			testkit.Must(pool.ExecContext(t.Context(), "CREATE TABLE charges (order_id TEXT)"))
			charges := func() (rows, distinct int) {
				testkit.Check(pool.QueryRowContext(t.Context(), "SELECT count(*), count(DISTINCT order_id) FROM charges").Scan(&rows, &distinct))
				return rows, distinct
			}

			want := 0
			for _, moment := range []string{"before-commit", "after-commit", "after-commit"} {
				process := exec.CommandContext(t.Context(), testkit.Must(os.Executable()), "-test.run=^TestConsumerKilled", "-test.timeout=1m")
				process.Env = append(os.Environ(), fmt.Sprint(victimVariable, "=", b.name, " ", address, " ", name, " ", moment, " ", path))
				output, err := process.CombinedOutput()
				if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.Exited() {
					t.Fatalf("the consumer was not killed: %v\n%s", err, output)
				}
				if want += fatalMessage; moment == "before-commit" {
					want--
				}
				if rows, _ := charges(); rows != want {
					t.Fatalf("a kill %s left %d charges, want %d", moment, rows, want)
				}
				testkit.Eventually(t, "the broker to hold the message that was not acknowledged", func() bool {
					return moment == "before-commit" || q.left() > orders-want
				})
			}

			stop := start(t, q, db.Engine(), settings{}, charge(db, func() {}))
			testkit.Eventually(t, "every charge", func() bool { _, distinct := charges(); return distinct == orders })
			wantDrained(t, q, stop)
			if rows, _ := charges(); rows != orders {
				t.Errorf("%d orders were charged %d times", orders, rows)
			}
		})
	}
}
