//go:build unix

package stores_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

var errSoldOut = errors.New("sold out")

func (a *app[Tx]) want(err, want error) {
	a.Helper()
	if !errors.Is(err, want) {
		a.Fatalf("got %v, want %v", err, want)
	}
}

func failureOf[T any](_ T, err error) error { return err }

func (a *app[Tx]) runsOnce() {
	ctx, other := a.Context(), a.another()
	for _, size := range []int{1, 3 << 20} {
		call := idem.Call{Op: "count", Key: fmt.Sprint("Key-", size), Input: "é"}
		work := func(ctx context.Context, tx Tx) (string, error) {
			return newName() + strings.Repeat("😀", size/4), a.add(ctx, tx, 1)
		}
		if first := testkit.Must(idemsql.Do(ctx, a.DB, call, work)); testkit.Must(idemsql.Do(ctx, other.DB, call, work)) != first {
			a.Error("a repeat got another result")
		}
		call.Input = "e"
		a.want(failureOf(idemsql.Do(ctx, a.DB, call, work)), idem.ErrKeyReused)
	}
	testkit.Must(idemsql.Do(ctx, a.DB, keyed("key-1"), a.count))
	a.wantCounters(3, 0)
	if days := a.number("SELECT min(expires_at - claimed_at) FROM idem_calls") / 86_400_000; days != 30 {
		a.Errorf("a record is kept for %d days", days)
	}
}

func (a *app[Tx]) failureLeavesNothing() {
	fail := func(call idem.Call, how func(context.Context) error) error {
		return failureOf(idemsql.Do(a.Context(), a.DB, call, func(ctx context.Context, tx Tx) (int, error) {
			if err := a.add(ctx, tx, 2); err != nil {
				return 0, err
			}
			return 0, how(ctx)
		}))
	}
	a.want(fail(keyed("k"), func(context.Context) error { return errSoldOut }), errSoldOut)
	func() {
		defer func() { _ = recover() }()
		a.Error(fail(keyed("k"), func(context.Context) error { panic("crash") }))
	}()
	slow := keyed("k")
	slow.Policy.Timeout = 20 * time.Millisecond
	a.want(fail(slow, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }), idem.ErrRolledBack)
	a.want(fail(keyed("k"), func(ctx context.Context) error { return failureOf(idemsql.Do(ctx, a.DB, keyed("k"), a.count)) }), idem.ErrNested)

	testkit.Must(idemsql.Do(a.Context(), a.DB, keyed("k"), a.count))
	a.wantCounters(1, 0)
}

func (a *app[Tx]) holdStoresTheErrorAlone() {
	call := keyed("k")
	call.Policy.OnFailure = idem.Hold
	a.want(failureOf(idemsql.Do(a.Context(), a.DB, call, func(ctx context.Context, tx Tx) (string, error) {
		return "", errors.Join(errSoldOut, a.add(ctx, tx, 1), a.exec(ctx, tx, "no SQL"))
	})), errSoldOut)
	if _, replayed := errors.AsType[*idem.ReplayedError](failureOf(idemsql.Do(a.Context(), a.DB, call, a.count))); !replayed {
		a.Error("the error was not replayed")
	}
	a.wantCounters(0, 0)
}

func (a *app[Tx]) rivalsCommitOnce() {
	instances := []instance[Tx]{a.instance, a.another(), a.another()}
	var results [10][6]string
	var callers sync.WaitGroup
	for key := range results {
		for i := range results[key] {
			callers.Go(func() {
				results[key][i] = testkit.Must(idemsql.Do(a.Context(), instances[i%3].DB, keyed(fmt.Sprint(key)), a.count))
			})
		}
	}
	callers.Wait()
	for _, got := range results {
		if got[0] == "" || got != [6]string{got[0], got[0], got[0], got[0], got[0], got[0]} {
			a.Errorf("one key has the results %q", got)
		}
	}
	a.wantCounters(len(results), 0)
}

// hold starts work that keeps its transaction open until it is told how to end.
func (a *app[Tx]) hold(key string) (end func(error)) {
	started, ending, done := make(chan struct{}), make(chan error), make(chan struct{})
	go func() {
		defer close(done)
		_, _ = idemsql.Do(a.Context(), a.DB, keyed(key), func(ctx context.Context, tx Tx) (string, error) {
			err := a.add(ctx, tx, 2)
			close(started)
			return "held", errors.Join(err, <-ending)
		})
	}()
	<-started
	return func(err error) { ending <- err; <-done }
}

func (a *app[Tx]) waitersOutliveARollback() {
	b, c := a.another(), a.another()
	end := a.hold("k")
	results := make(chan string)
	for _, waiter := range []instance[Tx]{b, c} {
		go func() { results <- testkit.Must(idemsql.Do(a.Context(), waiter.DB, keyed("k"), a.count)) }()
	}
	if a.isMySQL() {
		testkit.Eventually(a, "both to wait", func() bool {
			return a.number("SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'INSERT INTO idem_calls%'") == 2
		})
	}
	end(errSoldOut)
	if first := <-results; <-results != first {
		a.Error("the waiters got different results")
	}
	a.wantCounters(1, 0)
}

func (a *app[Tx]) duplicateWaitsOnlySoLong() {
	other := a.another()
	end, call := a.hold("k"), keyed("k")
	for _, call.Policy.Wait = range []time.Duration{idem.NoWait, 50 * time.Millisecond} {
		a.want(failureOf(idemsql.Do(a.Context(), a.DB, call, a.count)), idem.ErrInProgress)
		if !a.isSQLite() { // where another process cannot tell whose lock it meets
			a.want(failureOf(idemsql.Do(a.Context(), other.DB, call, a.count)), idem.ErrInProgress)
		}
	}
	if end(nil); testkit.Must(idemsql.Do(a.Context(), other.DB, keyed("k"), a.count)) != "held" {
		a.Error("the result is not the first")
	}
	a.wantCounters(0, 1)
}

func (a *app[Tx]) duplicatesLeaveThePoolAlone() {
	small := a.start(a.address(), 2, idem.Policy{Wait: idem.NoWait})
	first := testkit.Must(idemsql.Do(a.Context(), small.DB, keyed("k"), a.count))
	var callers sync.WaitGroup
	for range 100 {
		callers.Go(func() {
			if got, err := idemsql.Do(a.Context(), small.DB, keyed("k"), a.count); got != first {
				a.Errorf("a duplicate got %q, %v", got, err)
			}
		})
	}
	callers.Wait()
	testkit.Must(idemsql.Do(a.Context(), small.DB, keyed("new"), a.count))
	testkit.Eventually(a, "the connections to be given back", func() bool { return small.inUse() == 0 })
	// One that was given back in a transaction, or with autocommit off, would hold the row.
	tx, end := small.begin(a.Context())
	testkit.Check(errors.Join(a.add(a.Context(), tx, 1), end(true)))
	a.wantCounters(3, 0)
}

// crossing returns work for two callers that take the counters in opposite orders, and meet the first time.
func (a *app[Tx]) crossing(hide bool) (work func(ctx context.Context, tx Tx, first int) error, runs *atomic.Int32) {
	var met sync.WaitGroup
	met.Add(2)
	runs = new(atomic.Int32)
	return func(ctx context.Context, tx Tx, first int) error {
		err := a.add(ctx, tx, first)
		if runs.Add(1) <= 2 && !a.isSQLite() {
			met.Done()
			met.Wait()
		}
		if err = errors.Join(err, a.add(ctx, tx, 3-first)); hide {
			_ = a.add(ctx, tx, 1)
			return nil
		}
		return err
	}, runs
}

func (a *app[Tx]) deadlockIsRunAgain(hide bool) {
	work, runs := a.crossing(hide)
	var callers sync.WaitGroup
	callers.Go(func() {
		testkit.Must(idemsql.Do(a.Context(), a.DB, keyed("k"), func(ctx context.Context, tx Tx) (int, error) { return 0, work(ctx, tx, 1) }))
	})
	callers.Go(func() {
		second := func(ctx context.Context, tx Tx) error { return work(ctx, tx, 2) }
		err := a.Transact(a.Context(), second)
		if hide && a.isMySQL() && err != nil { // which, with no record, cannot be told from a commit
			err = a.Transact(a.Context(), second)
		}
		testkit.Check(err)
	})
	if callers.Wait(); runs.Load() < 3 && !a.isSQLite() {
		a.Errorf("there was no deadlock in %d runs", runs.Load())
	}
	a.wantCounters(map[bool]int{false: 2, true: 4}[hide], 2)
}

func (a *app[Tx]) lostCommitIsFound() {
	if a.isSQLite() {
		return // which has no network
	}
	proxy := testkit.Must(testserver.NewProxy(a.address()))
	defer proxy.Close()
	remote := a.start(proxy.Address, 6, idem.Policy{Wait: time.Minute})
	testkit.Must(idemsql.Do(a.Context(), remote.DB, keyed("prepare"), a.count))
	var armed atomic.Bool
	var runs, lost atomic.Int32
	proxy.LoseReplies(func(request []byte) bool {
		return (bytes.Contains(bytes.ToUpper(request), []byte("COMMIT")) || bytes.Contains(request, []byte("paid")) && a.commitsWithResult()) &&
			!bytes.Contains(request, []byte("autocommit")) && armed.Swap(false) && lost.Add(1) > 0
	})
	got, err := idemsql.Do(a.Context(), remote.DB, keyed("k"), func(ctx context.Context, tx Tx) (string, error) {
		defer armed.Store(runs.Add(1) == 1)
		return "paid", a.add(ctx, tx, 2)
	})
	if got != "paid" || runs.Load() != 1 || lost.Load() != 1 {
		a.Errorf("got %q, %v after %d runs and %d lost replies", got, err, runs.Load(), lost.Load())
	}
	a.wantCounters(1, 1)

	proxy.Set(testserver.Down)
	a.want(failureOf(idemsql.Do(a.Context(), remote.DB, keyed("later"), a.count)), idem.ErrStoreUnavailable)
	proxy.Set(testserver.Pass)
	testkit.Eventually(a, "service", func() bool { return failureOf(idemsql.Do(a.Context(), remote.DB, keyed("later"), a.count)) == nil })
	a.wantCounters(2, 1)
}

func (a *app[Tx]) commitsWithResult() bool { return strings.Contains(a.Name(), "/pgx/") }

func (a *app[Tx]) joins() {
	for _, commit := range []bool{false, true} {
		tx, end := a.begin(a.Context())
		ctx := a.Join(a.Context(), tx)
		first := testkit.Must(idemsql.Do(ctx, a.DB, keyed("k"), func(inner context.Context, _ Tx) (string, error) {
			if err := failureOf(idemsql.Do(ctx, a.DB, keyed("stray"), a.count)); err == nil {
				a.Error("a call got past the savepoint of another")
			}
			return idemsql.Do(inner, a.DB, keyed("inner"), a.count)
		}))
		if testkit.Must(idemsql.Do(ctx, a.DB, keyed("k"), a.count)) != first {
			a.Error("a repeat in the same transaction got another result")
		}
		a.want(failureOf(idemsql.Do(ctx, a.DB, keyed("fails"), func(ctx context.Context, tx Tx) (int, error) {
			return 0, errors.Join(errSoldOut, a.add(ctx, tx, 1), a.exec(ctx, tx, "no SQL"))
		})), errSoldOut)
		testkit.Check(errors.Join(a.add(ctx, tx, 2), end(commit)))
	}
	testkit.Must(idemsql.Do(a.Context(), a.DB, keyed("inner"), a.count))
	a.wantCounters(1, 1)
}

func (a *app[Tx]) workMayNotCommit() {
	err := failureOf(idemsql.Do(a.Context(), a.DB, keyed("k"), func(ctx context.Context, tx Tx) (int, error) {
		return 0, errors.Join(errSoldOut, a.add(ctx, tx, 1), a.exec(ctx, tx, "COMMIT"))
	}))
	a.want(err, errSoldOut)
	a.want(failureOf(idemsql.Do(a.Context(), a.DB, keyed("k"), a.count)), idem.ErrOutcomeUnknown)
	a.wantCounters(1, 0)
}

func (a *app[Tx]) recordsExpire() {
	brief, lasting := keyed("brief"), keyed("lasting")
	brief.Policy.Retention, lasting.Policy.Retention = time.Millisecond, idem.Forever
	first := testkit.Must(idemsql.Do(a.Context(), a.DB, brief, a.count))
	testkit.Must(idemsql.Do(a.Context(), a.DB, lasting, a.count))
	testkit.Eventually(a, "the key to be new", func() bool { return testkit.Must(idemsql.Do(a.Context(), a.DB, brief, a.count)) != first })
	if strings.Contains(a.Name(), "/sql/") && !strings.Contains(a.Name(), "serializable") { // once for each database, since it takes seconds
		testkit.Eventually(a, "the sweeper", func() bool { return a.number("SELECT count(*) FROM idem_calls") == 1 })
	}
	testkit.Must(idemsql.Do(a.Context(), a.DB, lasting, a.count))
	a.wantCounters(3, 0)
}

func (a *app[Tx]) serve(handler http.HandlerFunc) string {
	server := httptest.NewServer(testkit.Must(idemhttp.New(a.Engine(), idemhttp.Options{})).Wrap(handler))
	a.Cleanup(server.Close)
	return server.URL
}

func (a *app[Tx]) handlerCommitsItsResponse() {
	url := a.serve(func(w http.ResponseWriter, r *http.Request) {
		testkit.Check(a.Transact(r.Context(), func(ctx context.Context, tx Tx) error { return a.add(ctx, tx, 1) }))
		a.want(a.Transact(r.Context(), func(ctx context.Context, tx Tx) error { return errors.Join(errSoldOut, a.add(ctx, tx, 2)) }), errSoldOut)
		status := map[string]int{"": 201, "error": 500, "limit": 429, "gateway": 502}[r.Header.Get("Then")]
		w.WriteHeader(status) // which panics for any other
		fmt.Fprint(w, newName())
	})
	testkit.Post(a, url, "k", "{}", "Then: crash").WantRefusal(a, 503, "rolled-back", true)
	for then, status := range map[string]int{"error": 500, "limit": 429, "gateway": 502} {
		testkit.Post(a, url, "k", "{}", "Then: "+then).WantFresh(a, status)
	}
	a.wantCounters(0, 0)
	first := testkit.Post(a, url, "k", "{}").WantFresh(a, 201)
	testkit.Post(a, url, "k", "{}").WantReplayOf(a, first)
	testkit.Post(a, url, "k", " {}").WantReplayOf(a, first)
	testkit.Post(a, url, "k", "[]").WantRefusal(a, 422, "key-reused", false)
	testkit.Post(a, url, "k", "{}", "Authorization: bob").WantRefusal(a, 409, "caller-mismatch", false)
	testkit.Send(testkit.Client(), testkit.NewRequest(a.Context(), "POST", url, "{}")).WantFresh(a, 201)
	a.wantCounters(2, 0)
}

func (a *app[Tx]) handlerIsRunAgain() {
	work, _ := a.crossing(false)
	url := a.serve(func(w http.ResponseWriter, r *http.Request) {
		var first int
		testkit.Must(fmt.Fscan(r.Body, &first))
		if err := a.Transact(r.Context(), func(ctx context.Context, tx Tx) error { return work(ctx, tx, first) }); err != nil {
			w.Header().Set("Trouble", "yes")
			fmt.Fprint(w, "a careless handler's 200")
			return
		}
		w.WriteHeader(http.StatusCreated)
	})
	var callers sync.WaitGroup
	var answers [2]testkit.Answer
	for i, key := range []string{"1", "2"} {
		callers.Go(func() { answers[i] = testkit.Post(a, url, key, key) })
	}
	callers.Wait()
	for _, answer := range answers {
		answer.WantFresh(a, 201).WantHeader(a, "Trouble")
	}
	a.wantCounters(2, 2)
}
