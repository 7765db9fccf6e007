//go:build unix

package brokertest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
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

// OpenBooks calls afterCommit from inside each COMMIT, once that is on the disk.
func OpenBooks(t *testing.T, path string, afterCommit func()) (*sql.DB, *idemsql.DB[*sql.Tx]) {
	pool := testkit.Must(driver.Open("file:"+path+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)", func(conn *sqlite3.Conn) error {
		conn.WALHook(func(*sqlite3.Conn, string, int) error { afterCommit(); return nil })
		return nil
	}))
	db := testkit.Must(idemsql.New(t.Context(), pool, idemsql.Options{}))
	t.Cleanup(func() { testkit.Check(errors.Join(db.Shutdown(context.Background()), pool.Close())) })
	return pool, db
}

// charge has no unique index behind it, so a second run would show.
func charge(db *idemsql.DB[*sql.Tx], afterWrite func()) TextHandler {
	return func(ctx context.Context, order string) error {
		return db.Transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO charges VALUES (?)", order)
			afterWrite()
			return err
		})
	}
}

// victim is the process that is killed. It takes the broker's address, the queue, when to die, and the database.
func victim(t *testing.T, b Broker, args []string) {
	var writes atomic.Int32
	dieAt := func(moment string) {
		if moment == args[2] && writes.Load() == fatalMessage {
			die()
		}
	}
	_, db := OpenBooks(t, args[3], func() { dieAt("after-commit") })
	t.Fatal(b.Open(t, args[0], args[1]).Consume(t.Context(), db.Engine(), Settings{}, charge(db, func() {
		writes.Add(1)
		dieAt("before-commit")
	})))
}

// killAroundCommits starts each victim by running the top-level test with the name caller.
func killAroundCommits(t *testing.T, b Broker, caller string) {
	address, name, path := b.Address(t), UniqueName(), filepath.Join(t.TempDir(), "books.db")
	q := b.Open(t, address, name)
	q.Create()
	for order := range orders {
		q.Publish("m"+strconv.Itoa(order), strconv.Itoa(order))
	}
	pool, db := OpenBooks(t, path, func() {})
	testkit.Must(pool.ExecContext(t.Context(), "CREATE TABLE charges (order_id TEXT)"))
	charges := func() (rows, distinct int) {
		testkit.Check(pool.QueryRowContext(t.Context(), "SELECT count(*), count(DISTINCT order_id) FROM charges").Scan(&rows, &distinct))
		return rows, distinct
	}

	want := 0
	for _, moment := range []string{"before-commit", "after-commit", "after-commit"} {
		process := exec.CommandContext(t.Context(), testkit.Must(os.Executable()), "-test.run=^"+caller+"$", "-test.timeout=1m")
		process.Env = append(os.Environ(), fmt.Sprint(victimVariable, "=", address, " ", name, " ", moment, " ", path))
		output, err := process.CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.Exited() {
			t.Fatalf("the consumer was not killed: %v\n%s", err, output)
		}
		want += fatalMessage
		if moment == "before-commit" {
			want--
		}
		if rows, _ := charges(); rows != want {
			t.Fatalf("a kill %s left %d charges, want %d", moment, rows, want)
		}
		testkit.Eventually(t, "the broker to hold the message that was not acknowledged", func() bool {
			return moment == "before-commit" || q.Left() > orders-want
		})
	}

	stop := Start(t, q, db.Engine(), Settings{}, charge(db, func() {}))
	testkit.Eventually(t, "every charge", func() bool { _, distinct := charges(); return distinct == orders })
	WantDrained(t, q, stop)
	if rows, _ := charges(); rows != orders {
		t.Errorf("%d orders were charged %d times", orders, rows)
	}
}
