//go:build unix

package stores_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/jackc/pgx/v5"
	"github.com/redis/rueidis"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
	"github.com/idem/idem/lock"
	"github.com/idem/idem/lock/locktest"
	"github.com/idem/idem/lock/zklock"
)

var (
	zookeeper = backend{"zookeeper", shared(testserver.ZooKeeper), func(_ *testing.T, server *testserver.Server) database {
		return database{server: server, url: "zk://app:secret@" + server.Address + "/apps/" + newName()}
	}}
	lockBackends = append([]backend{sqlite, zookeeper}, everyBackend...)
)

func openLocks(t *testing.T, url string) lock.Backend {
	t.Helper()
	backend, err := testkit.Must(storeurl.Parse(url)).OpenLocks(t.Context(), new(testkit.Log).Logger())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { testkit.Check(backend.Close()) })
	return backend
}

func newLocker(t *testing.T, url string, policy lock.Policy) *lock.Locker {
	t.Helper()
	locker := testkit.Must(lock.New(openLocks(t, url), lock.Options{Policy: policy, Logger: new(testkit.Log).Logger()}))
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if err := locker.Shutdown(ctx); err != nil {
			t.Error(err)
		}
	})
	return locker
}

// behindProxy returns the URL of the database through a link that can be cut.
func (db database) behindProxy(t *testing.T) (string, *testserver.Proxy) {
	t.Helper()
	proxy := testkit.Must(testserver.NewProxy(db.server.Address))
	t.Cleanup(proxy.Close)
	return strings.Replace(db.url, db.server.Address, proxy.Address, 1), proxy
}

func TestLockSuite(t *testing.T) {
	onEach(t, lockBackends, func(t *testing.T, db database) { locktest.Run(t, openLocks(t, db.url), openLocks(t, db.url)) })
}

func TestReleaseWakesAWaiterOfAnotherProcess(t *testing.T) {
	onEach(t, []backend{redis, cluster, sentinel, postgres, zookeeper}, func(t *testing.T, db database) {
		a, b, id, waiter := openLocks(t, db.url), openLocks(t, db.url), lock.ID{0xFF, 1}, lock.Owner{9}
		var woken atomic.Bool
		defer b.WatchLock(id, func(next lock.Owner) { woken.Store(next == waiter) })()
		testkit.Eventually(t, "a message", func() bool {
			for _, change := range []lock.Change{{Release: waiter}, {Acquire: lock.Owner{1}}, {Acquire: waiter, Stay: time.Hour}, {Release: lock.Owner{1}}} {
				change.ID, change.Lease = id, time.Hour
				testkit.Must(a.ChangeLock(t.Context(), change))
			}
			return woken.Load()
		})
	})
}

func TestCancelledAndBriefLocksLeaveTheLockFree(t *testing.T) {
	onEach(t, []backend{sqlite, redis, postgres, mariadb, zookeeper}, func(t *testing.T, db database) {
		// A lock that was left behind would outlast the test.
		policy := lock.Policy{Lease: time.Hour, Wait: time.Minute}
		a, b := newLocker(t, db.url, policy), newLocker(t, db.url, policy)
		for i := range 1000 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i%50)*40*time.Microsecond)
			if held, err := a.Lock(ctx, "tea"); err == nil {
				testkit.Check(held.Unlock())
			} else if !errors.Is(err, context.DeadlineExceeded) {
				t.Fatal(err)
			}
			cancel()
		}
		testkit.Check(testkit.Must(b.Lock(t.Context(), "tea")).Unlock())
	})
}

func TestLockThroughAnOutageAndAfterIt(t *testing.T) {
	t.Parallel()
	const lease = 2 * time.Second
	// Its tests run beside each other, so none may empty it.
	unflushed := backend{"redis", redis.start, func(_ *testing.T, server *testserver.Server) database {
		return database{server: server, url: "redis://" + server.Address}
	}}
	for _, b := range []backend{unflushed, postgres, pgbouncer, mysql, zookeeper} {
		for name, mode := range map[string]testserver.Mode{"down": testserver.Down, "hung": testserver.Hung} {
			t.Run(b.name+"/"+name, func(t *testing.T) {
				t.Parallel()
				db := b.database(t)
				url, link := db.behindProxy(t)
				policy, name := lock.Policy{Lease: lease, Wait: time.Minute}, newName()
				cutOff, other := newLocker(t, url, policy), newLocker(t, db.url, policy)
				held := testkit.Must(cutOff.Lock(t.Context(), name))
				link.Set(mode)
				next := testkit.Must(other.Lock(t.Context(), name))
				if !errors.Is(context.Cause(held.Context()), lock.ErrLost) || !errors.Is(held.Unlock(), lock.ErrLost) || next.Token() <= held.Token() {
					t.Fatal("the first holder was not told before the second had the lock")
				}
				testkit.Check(next.Unlock())
				if err := cutOff.Do(t.Context(), newName(), func(context.Context) error { panic("the work ran") }); !errors.Is(err, idem.ErrStoreUnavailable) {
					t.Fatal(err)
				}

				link.Set(testserver.Pass)
				testkit.Eventually(t, "the store to be back", func() bool { return cutOff.Ready(t.Context()) == nil })
				again := testkit.Must(cutOff.Lock(t.Context(), name))
				busy := failureOf(other.With(lock.Policy{Wait: 3*lease + time.Second}).Lock(t.Context(), name))
				if err := errors.Join(again.Check(t.Context()), again.Unlock()); err != nil || !errors.Is(busy, idem.ErrLockBusy) {
					t.Fatalf("after three leases: %v, and the other got %v", err, busy)
				}
			})
		}
	}
}

func TestNamesLeaveNothingInAStore(t *testing.T) {
	onEach(t, []backend{sqlite, redis, cluster, postgres, mysql}, func(t *testing.T, db database) {
		locker := newLocker(t, db.url, lock.Policy{})
		var callers sync.WaitGroup
		for caller := range 100 {
			callers.Go(func() {
				for i := range 50 {
					testkit.Check(testkit.Must(locker.Lock(t.Context(), fmt.Sprint(caller, "/", i))).Unlock())
				}
			})
		}
		callers.Wait()
		if !strings.HasPrefix(db.url, "redis") {
			var rows, largest int
			testkit.Check(db.pool(t, db.address()).QueryRowContext(t.Context(), `SELECT count(*), max(length(entries)) FROM idem_locks`).Scan(&rows, &largest))
			if rows > 1024 || largest > 24 {
				t.Errorf("%d rows of up to %d bytes", rows, largest)
			}
			return
		}
		for _, node := range append([]*testserver.Server{db.server}, db.server.Others...) {
			client := testkit.Must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{node.Address}, ForceSingleClient: true, DisableCache: true}))
			defer client.Close()
			for _, key := range testkit.Must(client.Do(t.Context(), client.B().Keys().Pattern("idem:lock*").Build()).AsStrSlice()) {
				if len(key) > len("idem:lock:{00}") {
					t.Errorf("%s is left", key)
				}
			}
		}
	})
}

func TestRedisLocksOfFormatOneAreHonoured(t *testing.T) {
	server := own(t, redisWith("redis-server"))
	backend, id, holder := openLocks(t, "redis://"+server.Address), lock.ID{0xFF}, lock.Owner([]byte("holder's 16bytes"))
	const key, far = "idem:lock:{3f}ff000000000000000000000000000000", "\x7F\x00\x00\x00\x00\x00"
	queued := "\x01holder's 16bytes" + far + "\x00\x00\x00\x00\x00\x00\x00" + "waiter's 16bytes" + far + "\x00\x00\x00\x00\x00\x00\x01"
	testkit.Must(server.Command(t.Context(), "SET", "idem:lock", "4000000000000000"))
	for value, next := range map[string]lock.Owner{string(holder[:]): {1}, queued: lock.Owner([]byte("waiter's 16bytes"))} {
		testkit.Must(server.Command(t.Context(), "SET", key, value, "PX", "600000"))
		refused := testkit.Must(backend.ChangeLock(t.Context(), lock.Change{ID: id, Acquire: next, Lease: time.Hour}))
		granted := testkit.Must(backend.ChangeLock(t.Context(), lock.Change{ID: id, Release: holder, Acquire: next, Lease: time.Hour}))
		if refused.Token != 0 || !granted.Held || granted.Token <= 4e15 {
			t.Errorf("%q gave %+v and %+v", value, refused, granted)
		}
	}
	testkit.Must(server.Command(t.Context(), "SET", key, "\x02"+queued[1:]))
	wantError(t, failureOf(backend.ChangeLock(t.Context(), lock.Change{ID: id, Acquire: holder, Lease: time.Hour})), "upgrade idem")
}

func TestLocksWorkOnARedisThatForbidsChannelsOrWaitsForReplicas(t *testing.T) {
	server := own(t, redisWith("redis-server"))
	tell(t, server, "ACL SETUSER app on >secret ~idem:* resetchannels +@all")()
	url := "redis://app:secret@" + server.Address
	a, b := newLocker(t, url, lock.Policy{}), newLocker(t, url, lock.Policy{Wait: time.Minute})
	held := testkit.Must(a.Lock(t.Context(), "tea"))
	time.AfterFunc(100*time.Millisecond, func() { testkit.Check(held.Unlock()) })
	testkit.Check(testkit.Must(b.Lock(t.Context(), "tea")).Unlock())
	wantError(t, failureOf(newLocker(t, url+"?wait_replicas=1", lock.Policy{Lease: time.Second}).Lock(t.Context(), "tea")), "0 of 1 replicas")
}

func TestTableOfLocksIsOnlyNeededForLocks(t *testing.T) {
	onEach(t, []backend{postgres, mysql, mariadb}, func(t *testing.T, db database) {
		url := db.limitedUser("secret")
		open(t, db.url) // as a release without locks has left it
		locker := newLocker(t, url, lock.Policy{})
		wantError(t, failureOf(locker.Lock(t.Context(), "tea")), "idem migrate")
		if status, _, stderr := runIdem(t, "migrate", "--store", db.url); status != 0 {
			t.Fatal(stderr)
		}
		first := testkit.Must(locker.Lock(t.Context(), "tea"))
		testkit.Check(errors.Join(first.Unlock(), db.exec("DELETE FROM idem_locks")))
		time.Sleep(2 * time.Millisecond) // with the count gone, tokens rise by the clock
		second := testkit.Must(newLocker(t, db.url, lock.Policy{}).Lock(t.Context(), "tea"))
		if testkit.Check(second.Unlock()); second.Token() <= first.Token() {
			t.Error("the token did not rise")
		}
	})
}

func TestZooKeeperKeepsOthersOutAndLocksThroughARestart(t *testing.T) {
	t.Parallel()
	db := zookeeper.empty(t, own(t, testserver.ZooKeeper))
	locker := newLocker(t, db.url, lock.Policy{Lease: time.Hour})
	held := testkit.Must(locker.Lock(t.Context(), "tea"))
	status, _, stderr := runIdem(t, "lock", "tea", "--store", strings.Replace(db.url, "secret", "hunter2", 1), "--", "true")
	if status != 1 || strings.Contains(stderr, "hunter2") || !strings.Contains(stderr, "not authenticated") {
		t.Errorf("a wrong password gave %d: %s", status, stderr)
	}
	db.server.Kill()
	testkit.Check(db.server.Start())
	testkit.Eventually(t, "the holder to find its lock", func() bool { return held.Check(t.Context()) == nil })
	wantError(t, failureOf(newLocker(t, db.url, lock.Policy{}).TryLock(t.Context(), "tea")), "lock-busy")
	testkit.Check(held.Unlock())
}

func TestRoutesLockIsHeldUntilATransactionFurtherOutCommits(t *testing.T) {
	a := newApp(t, native, postgres.database(t))
	locked := testkit.Must(idemhttp.New(a.Engine(), idemhttp.Options{Lock: idemhttp.Lock{Locker: newLocker(t, "memory:", lock.Policy{Wait: time.Minute}), From: []string{"query:sku"}}}))
	server := httptest.NewServer(testkit.Must(idemhttp.New(a.Engine(), idemhttp.Options{})).Wrap(locked.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		testkit.Check(a.Transact(r.Context(), func(ctx context.Context, tx pgx.Tx) error {
			var n int
			testkit.Check(tx.QueryRow(ctx, "SELECT n FROM counters WHERE id = 1").Scan(&n))
			return a.exec(ctx, tx, fmt.Sprint("UPDATE counters SET n = ", n+1, " WHERE id = 1"))
		}))
	}))))
	defer server.Close()
	inCrowd(func(key string, _ int) { testkit.Post(t, server.URL+"?sku=tea", key, "").WantFresh(t, 200) })
	a.wantCounters(crowd*callsEach, 0)
}

func TestWaitingNeedsNoMoreConnectionsThanPostgresHas(t *testing.T) {
	db := postgres.database(t)
	url := db.limitedUser("secret") + "&pool_max_conns=1"
	other := newLocker(t, db.url, lock.Policy{})
	held := testkit.Must(other.Lock(t.Context(), "tea"))
	locker := newLocker(t, url, lock.Policy{Wait: 500 * time.Millisecond})
	testkit.Check(locker.Ready(t.Context()))
	user, _, _ := strings.Cut(strings.TrimPrefix(url, "postgres://"), ":")
	testkit.Check(db.exec("ALTER USER " + user + " CONNECTION LIMIT 0"))
	wantError(t, failureOf(locker.Lock(t.Context(), "tea")), "lock-busy")
	testkit.Check(errors.Join(held.Unlock(), locker.Ready(t.Context())))
}

func TestZooKeeperTakesARootThatIsThereAndEmpty(t *testing.T) {
	conn, _, err := zk.Connect([]string{running(t, zookeeper.start).Address}, time.Minute, zk.WithLogInfo(false))
	testkit.Check(err)
	defer conn.Close()
	root := "/" + newName()
	for _, path := range []string{root, root + "/locks"} {
		testkit.Must(conn.Create(path, nil, zk.FlagPersistent, zk.WorldACL(zk.PermAll)))
	}
	backend := testkit.Must(zklock.New(t.Context(), conn, zklock.Options{Path: root}))
	defer backend.Close()
	testkit.Check(testkit.Must(lock.New(backend, lock.Options{})).Ready(t.Context()))
}
