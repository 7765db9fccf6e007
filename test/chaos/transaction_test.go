//go:build unix

package chaos_test

import (
	"net/http"
	"time"

	"github.com/idem/idem/internal/testkit"
)

func testTransactions(t *trial) {
	t.wantKept(runTransactions(t))
	t.expect(fresh, replayed, declined, keyReused, callerMismatch)
}

// runTransactions sends requests to three copies of txservice.
func runTransactions(t *trial) verdict {
	// No index is unique, so only idem keeps a key from having two rows.
	t.store.execute(t.T, "DROP TABLE IF EXISTS runs")
	t.store.execute(t.T, "CREATE TABLE runs (request_key VARCHAR(40), caller VARCHAR(40), body VARCHAR(40), answer VARCHAR(40))")
	c := newCrowd(t, habits{
		paths: []string{"/work"}, slowWork: []time.Duration{10 * time.Millisecond}, rivals: true,
		errorStatuses: []int{http.StatusTooManyRequests}, errorOneIn: 10,
	})
	for range instances {
		c.processes = append(c.processes, t.launch(txServiceSource, "--driver", t.store.driver, "--dsn", t.store.dsn(t.placeOf(t.store))))
	}
	t.drive(httpClients, c.useNewKey)
	c.settle(c.stories)

	pool := t.store.connect()
	defer pool.Close()
	rows := testkit.Must(pool.QueryContext(t.Context(), "SELECT request_key, caller, body, answer FROM runs"))
	defer rows.Close()
	for rows.Next() {
		key, committed := "", run{status: http.StatusCreated}
		testkit.Check(rows.Scan(&key, &committed.caller, &committed.body, &committed.answer))
		c.of(key).addRun(committed)
	}
	testkit.Check(rows.Err())
	return c.judge(exactlyOnce, oneAnswer, noMixUp)
}
