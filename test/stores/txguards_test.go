//go:build unix

package stores_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
)

type (
	values = idemsql.Values
	into   = idemsql.Into
)

// in runs work in a transaction of its own, and returns the work's error without rolling back for it.
func (a *app[Tx]) in(work func(context.Context, Tx) error) (failure error) {
	testkit.Check(a.Transact(a.Context(), func(ctx context.Context, tx Tx) error {
		if failure = work(ctx, tx); idemsql.IsConflict(failure) {
			return failure
		}
		return a.exec(ctx, tx, "UPDATE counters SET n = n WHERE id = 0") // it is still usable
	}))
	return failure
}

func (a *app[Tx]) together(callers int, work func(n int)) {
	var all sync.WaitGroup
	for n := range callers {
		all.Go(func() { work(n) })
	}
	all.Wait()
}

func (a *app[Tx]) insertOrGet() {
	a.run(`CREATE TABLE orders (id VARCHAR(20) PRIMARY KEY, receipt VARCHAR(20) UNIQUE, buyer INTEGER, note VARCHAR(20) DEFAULT 'none')`)
	orders := a.Table("orders")
	var created atomic.Int32
	var buyers [12]int
	a.together(len(buyers), func(n int) {
		var inserted bool
		var note string
		testkit.Check(a.in(func(ctx context.Context, tx Tx) (err error) {
			inserted, err = orders.InsertOrGet(ctx, tx, values{"id": fmt.Sprint(n % 2)}, values{"receipt": fmt.Sprint("r", n%2), "buyer": n}, into{"buyer": &buyers[n], "note": &note})
			return err
		}))
		if inserted {
			created.Add(1)
		}
		if inserted != (buyers[n] == n) || note != "none" {
			a.Errorf("caller %d inserted: %v, and got buyer %d with note %q", n, inserted, buyers[n], note)
		}
	})
	if created.Load() != 2 || buyers[0] != buyers[10] || buyers[1] != buyers[11] {
		a.Errorf("%d rows were created, and the buyers are %v", created.Load(), buyers)
	}
	insert := func(table string, key, more values) error {
		return a.in(func(ctx context.Context, tx Tx) error {
			return failureOf(a.Table(table).InsertOrGet(ctx, tx, key, more, nil))
		})
	}
	a.want(insert("orders", values{"id": "2"}, values{"receipt": "r0"}), idemsql.ErrOtherIndex)
	a.want(insert("orders", values{"receipt": "r2"}, values{"id": "2"}), nil)
	wantError(a.T, insert("orders", values{"buyer": 1}, values{"id": "3"}), "no unique index on (buyer)")
	wantError(a.T, insert("ordres", values{"id": "3"}, nil), "does not exist")
	wantError(a.T, insert("orders", values{"receipt": (*string)(nil)}, values{"id": "3"}), "receipt is NULL")
	wantError(a.T, insert("orders", nil, values{"id": "3"}), "no columns")
	wantError(a.T, insert("orders", values{"id": "3"}, values{"id": "4"}), "in both")
}

func (a *app[Tx]) versions() {
	counters := a.Table("counters")
	update := func(id int, version int64, set values) error {
		return a.in(func(ctx context.Context, tx Tx) error {
			return counters.Update(ctx, tx, values{"id": id}, version, set)
		})
	}
	testkit.Check(update(2, 1, values{"n": 0}))
	if stale, _ := errors.AsType[*idemsql.VersionError](update(2, 1, values{"n": 9})); stale == nil || *stale != (idemsql.VersionError{Expected: 1, Found: 2}) {
		a.Errorf("got %v", stale)
	}
	a.want(update(3, 1, values{"n": 9}), idemsql.ErrNotFound)
	wantError(a.T, update(2, 2, values{"version": 9}), "the guard's to set")

	a.run(`CREATE TABLE codes (code VARCHAR(9) PRIMARY KEY, big BIGINT UNIQUE, version BIGINT)`,
		`INSERT INTO codes VALUES ('7', 1152921504606846976, 1), ('007', 1152921504606846977, 1)`)
	for version, key := range []values{{"code": 7}, {"big": 1 << 60}} {
		if a.isMySQL() { // which compares text with a number loosely
			testkit.Check(a.in(func(ctx context.Context, tx Tx) error {
				return a.Table("codes").Update(ctx, tx, key, int64(version+1), nil)
			}))
			if a.number("SELECT version FROM codes WHERE code = '007'") != version+1 {
				a.Errorf("the key %v changed another row", key)
			}
			a.run("UPDATE codes SET version = version + 1 WHERE code = '007'")
		}
	}

	modify := func(change func(n int) (values, error)) error {
		return a.in(func(ctx context.Context, tx Tx) error {
			var n int
			return counters.Modify(ctx, tx, values{"id": 1}, into{"n": &n}, func() (values, error) { return change(n) })
		})
	}
	a.together(8, func(int) { testkit.Check(modify(func(n int) (values, error) { return values{"n": n + 1}, nil })) })
	a.want(modify(func(int) (values, error) { return values{"n": 0}, errSoldOut }), errSoldOut)
	a.wantCounters(8, 0)

	if strings.Contains(a.Name(), "/postgres/") { // where a rival can get in each time
		tries := 0
		counters.MaxAttempts = 3
		err := modify(func(int) (values, error) {
			tries++
			a.run("UPDATE counters SET version = version + 1")
			return values{"n": 0}, nil
		})
		if _, stale := errors.AsType[*idemsql.VersionError](err); !stale || tries != 3 {
			a.Errorf("got %v after %d tries", err, tries)
		}
	}
}

func (a *app[Tx]) rowLocks() {
	counters := a.Table("counters")
	var runs atomic.Int32
	a.together(10, func(caller int) {
		testkit.Check(a.Transact(a.Context(), func(ctx context.Context, tx Tx) error {
			runs.Add(1)
			var n [2]int
			first, second := caller%2, 1-caller%2
			err := counters.Lock(ctx, tx, time.Minute, idemsql.Row{Key: values{"id": first + 1}, Into: into{"n": &n[first]}},
				idemsql.Row{Key: values{"id": int64(second + 1)}, Into: into{"n": &n[second]}})
			if err != nil {
				return err
			}
			return a.exec(ctx, tx, fmt.Sprintf("UPDATE counters SET n = CASE id WHEN 1 THEN %d ELSE %d END", n[0]+1, n[1]+2))
		}))
	})
	if a.wantCounters(10, 20); runs.Load() != 10 && !strings.Contains(a.Name(), "serializable") && !strings.Contains(a.Name(), "pgbouncer") {
		a.Errorf("10 callers took %d runs, so some deadlocked", runs.Load())
	}
	a.want(a.in(func(ctx context.Context, tx Tx) error {
		// On PostgreSQL this is the way that sets a time limit, which must not outlast it.
		err := counters.Lock(ctx, tx, time.Second, idemsql.Row{Key: values{"id": 3}})
		if a.database.isPostgres() {
			testkit.Check(a.exec(ctx, tx, "SELECT 1 / (current_setting('statement_timeout') = '0')::int"))
		}
		return err
	}), idemsql.ErrNotFound)
	if a.isSQLite() {
		return // which has no locks on rows
	}
	defer a.hold("k")(nil)
	for _, wait := range []time.Duration{idem.NoWait, 50 * time.Millisecond} {
		ctx, cancel := context.WithTimeout(a.Context(), 40*time.Second) // under MySQL's own limit
		a.want(a.Transact(ctx, func(ctx context.Context, tx Tx) error {
			return counters.Lock(ctx, tx, wait, idemsql.Row{Key: values{"id": 2}})
		}), idem.ErrLockBusy)
		cancel()
	}
}

var orderStates = idemsql.States{Initial: "created", Transitions: []idemsql.Transition{
	{From: "created", To: "paid"}, {From: "paid", To: "shipped"}, {From: "created", To: "annulé"}, {From: "paid", To: "annulé"},
}}

func (a *app[Tx]) states() {
	a.run(`CREATE TABLE orders (id INTEGER PRIMARY KEY, state VARCHAR(20) NOT NULL, note INTEGER)`,
		`INSERT INTO orders (id, state) VALUES (1, 'created'), (2, 'created'), (3, 'shipped'), (4, 'lost')`)
	machine := testkit.Must(a.Table("orders").Machine("state", orderStates))
	move := func(id int, to string, note int) (outcome string) {
		err := a.in(func(ctx context.Context, tx Tx) error {
			applied, err := machine.Move(ctx, tx, values{"id": id}, to, values{"note": note})
			outcome = map[bool]string{true: "applied", false: "already"}[applied]
			return err
		})
		if illegal, ok := errors.AsType[*idemsql.IllegalError](err); ok {
			return "illegal from " + illegal.From
		} else if err != nil {
			return err.Error()
		}
		return outcome
	}
	history := func(id int) (states string) {
		testkit.Check(a.in(func(ctx context.Context, tx Tx) error {
			entries, err := machine.History(ctx, tx, values{"id": &id})
			states = ""
			for _, entry := range entries {
				if states += entry.State + " "; time.Since(entry.At).Abs() > time.Hour {
					a.Errorf("a move was at %v", entry.At)
				}
			}
			return err
		}))
		return states
	}
	var applied atomic.Int32
	a.together(8, func(n int) {
		if got := move(1, "paid", n); got == "applied" && a.number("SELECT note FROM orders WHERE id = 1") == n {
			applied.Add(1)
		} else if got != "already" {
			a.Errorf("a rival got %q", got)
		}
	})
	for _, test := range []struct {
		id       int
		to, want string
	}{
		{2, "shipped", "illegal from created"}, {2, "annulé", "applied"}, {2, "annulé", "already"}, {2, "paid", "illegal from annulé"},
		{1, "annulé", "applied"}, {1, "paid", "already"}, {1, "shipped", "illegal from annulé"},
		{3, "paid", "already"}, {3, "annulé", "illegal from shipped"}, {4, "paid", "illegal from lost"},
		{5, "paid", "no row has this key"}, {1, "piad", `no transition leads to "piad"`},
	} {
		if got := move(test.id, test.to, 0); !strings.HasSuffix(got, test.want) {
			a.Errorf("moving %d to %s gave %q, want %q", test.id, test.to, got, test.want)
		}
	}
	testkit.Check(a.in(func(ctx context.Context, tx Tx) error { return machine.Forget(ctx, tx, values{"id": 2}) }))
	if applied.Load() != 1 || history(1) != "paid annulé " || history(2) != "" {
		a.Errorf("%d rivals applied their move, and the histories are %q and %q", applied.Load(), history(1), history(2))
	}
}

func (a *app[Tx]) namesStayText() {
	const table, column, value = "order; --", "a\"b`c ?$1", "'); DROP TABLE counters; --"
	quote := map[bool]string{true: "`", false: `"`}[a.isMySQL()]
	quoted := func(name string) string { return quote + strings.ReplaceAll(name, quote, quote+quote) + quote }
	a.run("CREATE TABLE " + quoted(table) + " (" + quoted(column) + " VARCHAR(50) PRIMARY KEY, " + quoted("select") + " VARCHAR(50), " + quoted("Group") + " BIGINT)")
	schema := map[bool]string{true: "main", false: a.database.either("public", a.database.name())}[a.isSQLite()]
	odd, key := a.Table(schema+"."+table), values{column: value}
	odd.VersionColumn = "Group"
	machine := testkit.Must(odd.Machine("select", idemsql.States{Initial: "new", Transitions: []idemsql.Transition{{From: "new", To: value}}}))
	var got string
	testkit.Check(a.in(func(ctx context.Context, tx Tx) error {
		return errors.Join(failureOf(odd.InsertOrGet(ctx, tx, key, values{"Group": 1}, nil)), odd.Update(ctx, tx, key, 1, values{"select": "new"}),
			failureOf(machine.Move(ctx, tx, key, value, nil)), odd.Lock(ctx, tx, 0, idemsql.Row{Key: key, Into: into{"select": &got}}))
	}))
	misspelt := a.Transact(a.Context(), func(ctx context.Context, tx Tx) error {
		return odd.Lock(ctx, tx, 0, idemsql.Row{Key: key, Into: into{"selcet": &got}})
	})
	if a.wantCounters(0, 0); got != value || misspelt == nil {
		a.Errorf("got %q, and %v for a misspelt column", got, misspelt)
	}
}
