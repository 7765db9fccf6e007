//go:build unix

package stores_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
	"github.com/idem/idem/store/mysqlstore"
	"github.com/idem/idem/store/pgstore"
)

func (db database) isPostgres() bool { return strings.HasPrefix(db.url, "postgres") }

func (db database) name() string {
	location, _, _ := strings.Cut(db.url, "?")
	return path.Base(location)
}

// either picks the SQL for the database's dialect.
func (db database) either(postgres, mysql string) string {
	if db.isPostgres() {
		return postgres
	}
	return mysql
}

func runIdem(t *testing.T, args ...string) (status int, stdout, stderr string) {
	t.Helper()
	var out, errs testkit.Log
	cmd := idemCommand.New(t.Context(), args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	testkit.Check(cmd.Start())
	_ = cmd.Wait() // the status tells how it ended
	return cmd.ProcessState.ExitCode(), out.String(), errs.String()
}

func TestInstancesMigrateAtOnce(t *testing.T) {
	onEach(t, append(sqlBackends, serializable), func(t *testing.T, db database) {
		migrate := func() {
			if status, stdout, stderr := runIdem(t, "migrate", "--store", db.url); status != 0 || !strings.Contains(stdout, "up to date") {
				t.Errorf("status %d: %s%s", status, stdout, stderr)
			}
		}
		for range 3 {
			testkit.Check(db.exec("DROP TABLE IF EXISTS idem_records, idem_schema"))
			var instances sync.WaitGroup
			for range 3 {
				instances.Go(migrate)
			}
			instances.Wait()
			migrate()
		}
		testkit.Check(db.exec("INSERT INTO idem_schema VALUES (99)"))
		if status, _, stderr := runIdem(t, "migrate", "--store", db.url); status != 1 || !strings.Contains(stderr, "version 99") {
			t.Errorf("a newer schema gave status %d: %s", status, stderr)
		}
	})
}

// limitedUser may read and write the database's tables, and not create any.
func (db database) limitedUser(password string) (url string) {
	user := newName()[:20]
	testkit.Check(db.exec(db.either(
		fmt.Sprintf("CREATE USER %[1]s PASSWORD '%[2]s'; REVOKE CREATE ON SCHEMA public FROM PUBLIC; "+
			"ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO %[1]s", user, password),
		fmt.Sprintf("CREATE USER %[1]s IDENTIFIED BY '%[2]s'; GRANT SELECT, INSERT, UPDATE, DELETE ON %[3]s.* TO %[1]s", user, password, db.name()))))
	return strings.NewReplacer("idem@", user+":"+password+"@", "root@", user+":"+password+"@").Replace(db.url)
}

func TestPrintedSchemaServesAUserWhoMayNotRunDDL(t *testing.T) {
	onEach(t, []backend{postgres, mysql, mariadb}, func(t *testing.T, db database) {
		url := db.limitedUser("secret")
		_, err := tryOpen(t, url, &testkit.Log{})
		wantError(t, err, "idem migrate --print")
		_, script, _ := runIdem(t, "migrate", "--print", "--store", db.either("postgres://", "mysql://"))
		testkit.Check(errors.Join(db.exec(script), db.exec(script)))
		f := newFleet(t, url)
		first := f.post(0, "k").WantFresh(t, 200)
		f.post(1, "k").WantReplayOf(t, first)
	})
}

func TestSQLStoreThatIsReadOnlyOrFull(t *testing.T) {
	onEach(t, []backend{postgres, mysql, mariadb}, func(t *testing.T, db database) {
		url := db.limitedUser("secret")
		open(t, db.url)
		f := newFleet(t, url)
		set := func(sql string) func() { return func() { testkit.Check(db.exec(sql)) } }
		if !db.isPostgres() {
			f.survives(set("SET GLOBAL read_only = 1"), set("SET GLOBAL read_only = 0"), "read-only")
			// The server's own error for a full table, raised by a trigger.
			f.survives(set("CREATE TRIGGER no_room BEFORE INSERT ON idem_records FOR EACH ROW SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114"),
				set("DROP TRIGGER no_room"), "disk is full")
			return
		}
		// Sessions keep the setting that they started with, as they keep a primary that was demoted.
		user, _, _ := strings.Cut(strings.TrimPrefix(url, "postgres://"), ":")
		f.survives(set("ALTER USER "+user+" SET default_transaction_read_only = on; "+
			"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = '"+user+"'"),
			set("ALTER USER "+user+" RESET ALL"), "not run")
		f.survives(set("CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'; "+
			"CREATE TRIGGER no_room BEFORE INSERT ON idem_records EXECUTE FUNCTION no_room()"), set("DROP TRIGGER no_room ON idem_records"), "not run")
	})
}

func TestBadItemFailsAlone(t *testing.T) {
	onEach(t, sqlBackends, func(t *testing.T, db database) {
		store := open(t, db.url)
		testkit.Check(db.exec("ALTER TABLE idem_records ADD CHECK (meta <> 'bad' AND coalesce(result, '') <> 'bad')"))
		var callers sync.WaitGroup
		for i := range 90 {
			callers.Go(func() {
				claim, result := newClaim(fmt.Sprint(i)), "good"
				switch i % 10 {
				case 3:
					claim.Meta = []byte("bad")
				case 7:
					result = "bad"
				}
				_, err := store.Claim(t.Context(), claim)
				if err == nil {
					err = store.Finish(t.Context(), finishOf(claim, idem.Done, result))
				}
				if bad := i%10 == 3 || i%10 == 7; bad != (err != nil) {
					t.Errorf("item %d gave %v", i, err)
				}
			})
		}
		callers.Wait()
	})
}

func TestResultOverThePacketLimitIsNeverRunAgain(t *testing.T) {
	db := mariadb.database(t)
	testkit.Check(db.exec("SET GLOBAL max_allowed_packet = 1048576"))
	defer func() { testkit.Check(db.exec("SET GLOBAL max_allowed_packet = DEFAULT")) }()
	var log testkit.Log
	instance := testkit.NewInstance(t, testkit.Must(tryOpen(t, db.url, &log)), idem.Options{Policy: idem.Policy{OnFailure: idem.Rerun}})
	large := func(context.Context) (string, error) { return strings.Repeat("x", 2<<20), nil }
	value, err := idem.Do(t.Context(), instance.Engine, idem.Call{Op: "export", Key: "k"}, large)
	_, again := idem.Do(t.Context(), instance.Engine, idem.Call{Op: "export", Key: "k"}, large)
	if len(value) != 2<<20 || err != nil || !errors.Is(again, idem.ErrOutcomeUnknown) || !log.Has("max_allowed_packet") || instance.Shutdown(t.Context()) != nil {
		t.Fatalf("got %d bytes and %v, then %v, with the log %s", len(value), err, again, &log)
	}
}

// onUsersPool returns a store on a pool of two, and a way to use up all that the pool will give.
func onUsersPool(t *testing.T, db database, timeZone string) (store idem.Store, exhaust func()) {
	t.Helper()
	if db.isPostgres() {
		pool := testkit.Must(pgxpool.New(t.Context(), db.url+"&pool_max_conns=2&timezone="+timeZone))
		opened := testkit.Must(pgstore.New(t.Context(), pool, pgstore.Options{}))
		t.Cleanup(func() { testkit.Check(errors.Join(opened.Close(), pool.Ping(context.Background()))); pool.Close() })
		return opened, func() {
			for range 2 {
				t.Cleanup(testkit.Must(pool.Acquire(t.Context())).Release)
			}
		}
	}
	pool := testkit.Must(sql.Open("mysql", testserver.MySQLDSN(db.server.Address, db.name())+"?clientFoundRows=true&parseTime=true&time_zone='"+timeZone+"'"))
	pool.SetMaxOpenConns(2)
	opened := testkit.Must(mysqlstore.New(t.Context(), pool, mysqlstore.Options{}))
	t.Cleanup(func() {
		testkit.Check(errors.Join(opened.Close(), pool.PingContext(context.Background()), pool.Close()))
	})
	return opened, func() {
		conn := testkit.Must(pool.Conn(t.Context()))
		t.Cleanup(func() { testkit.Check(conn.Close()) })
	}
}

func TestBusyPoolDoesNotStarveRenewal(t *testing.T) {
	onEach(t, []backend{postgres, mysql, mariadb}, func(t *testing.T, db database) {
		store, exhaust := onUsersPool(t, db, "%2B00:00")
		claim := newClaim("k")
		testkit.Must(store.Claim(t.Context(), claim))
		if record := testkit.Must(store.Claim(t.Context(), newClaim("k"))); record.Owner != claim.Owner {
			t.Fatal("a second claim won")
		}
		exhaust()
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := store.Claim(ctx, newClaim("other"))
		wantError(t, err, "no connection")
		if lost, err := store.Renew(t.Context(), []idem.Lease{claim.Lease, newClaim("k").Lease}); len(lost) != 1 || lost[0] == claim.Lease || err != nil {
			t.Fatalf("Renew = %v, %v", lost, err)
		}
	})
}

func TestTimeZonesDoNotMoveALease(t *testing.T) {
	onEach(t, []backend{postgres, mysql, mariadb}, func(t *testing.T, db database) {
		west, _ := onUsersPool(t, db, "-04:00")
		east, _ := onUsersPool(t, db, "%2B04:00")
		for i, owner := range []idem.Store{west, east} {
			claim := newClaim(fmt.Sprint(i))
			testkit.Must(owner.Claim(t.Context(), claim))
			for _, live := range []bool{true, false} { // at 20 s, and at 40 s
				testkit.Check(db.exec("UPDATE idem_records SET lease_until = lease_until - 20000"))
				for _, reader := range []idem.Store{west, east} {
					if record := testkit.Must(reader.Get(t.Context(), claim.ID)); record.LeaseUntil.After(record.ReadAt) != live {
						t.Fatalf("the lease ends at %v, and it is %v", record.LeaseUntil, record.ReadAt)
					}
				}
			}
		}
	})
}

// With this setting the server converts what the driver binds.
const converting = "?collation_connection=utf8mb3_general_ci"

func TestMySQLKeepsBytesWhateverTheConnectionsCharacterSet(t *testing.T) {
	onEach(t, []backend{mysql, mariadb}, func(t *testing.T, db database) {
		pool := testkit.Must(sql.Open("mysql", testserver.MySQLDSN(db.server.Address, db.name())+converting))
		defer pool.Close()
		store := testkit.Must(mysqlstore.New(t.Context(), pool, mysqlstore.Options{}))
		defer store.Close()
		for _, size := range []int{1, 1, 1, 100_000} {
			claim, result := newClaim(rand.Text()), strings.Repeat("\xff\x00\xe9😀", size)
			testkit.Must(store.Claim(t.Context(), claim))
			testkit.Check(store.Finish(t.Context(), finishOf(claim, idem.Done, result)))
			if got := testkit.Must(store.Get(t.Context(), claim.ID)); string(got.Result) != result {
				t.Errorf("%d bytes came back as %d others", len(result), len(got.Result))
			}
		}
	})
}

func TestMySQLDeadlockIsRetried(t *testing.T) {
	onEach(t, []backend{mysql, mariadb}, func(t *testing.T, db database) {
		stores := []idem.Store{open(t, db.url), open(t, db.url)}
		pool := testkit.Must(sql.Open("mysql", testserver.MySQLDSN(db.server.Address, db.name())))
		defer pool.Close()
		// Two inserts that wait for a third deadlock when it rolls back.
		tx, id := testkit.Must(pool.BeginTx(t.Context(), nil)), newClaim("k").ID
		testkit.Must(tx.ExecContext(t.Context(), "INSERT INTO idem_records VALUES (?, 1, '', 0, 0, 0, 0, 0, NULL, '', NULL)", id[:]))
		owners := make(chan idem.Owner)
		for _, store := range stores {
			go func() {
				record, err := store.Claim(t.Context(), newClaim("k"))
				if err != nil {
					t.Error(err)
				}
				owners <- record.Owner
			}()
		}
		testkit.Eventually(t, "both to wait", func() bool {
			var waiting int
			time.Sleep(150 * time.Millisecond) // the server refreshes this table only after a pause
			testkit.Check(pool.QueryRowContext(t.Context(), "SELECT count(*) FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'").Scan(&waiting))
			return waiting == 2
		})
		testkit.Check(tx.Rollback())
		if first, second := <-owners, <-owners; first != second || first == (idem.Owner{}) {
			t.Fatalf("they saw the owners %x and %x", first, second)
		}
	})
}

func TestMySQLPoolThatCouldNotWorkIsRefused(t *testing.T) {
	db := mariadb.database(t)
	for option, want := range map[string]string{"?autocommit=0": "autocommit", "": "allows one connection"} {
		pool := testkit.Must(sql.Open("mysql", testserver.MySQLDSN(db.server.Address, db.name())+option))
		pool.SetMaxOpenConns(1 + len(option))
		_, err := mysqlstore.New(t.Context(), pool, mysqlstore.Options{})
		wantError(t, errors.Join(err, pool.Close()), want)
	}
}

func TestSweeperDeletesExpiredRowsOnly(t *testing.T) {
	onEach(t, sqlBackends, func(t *testing.T, db database) {
		store := open(t, db.url)
		var writers sync.WaitGroup
		for i := range 450 {
			writers.Go(func() {
				claim := newClaim(fmt.Sprint(i))
				finish := finishOf(claim, []idem.State{idem.Done, idem.Unknown, idem.Absent}[i%3], "r")
				if i >= 3 {
					finish.Keep = time.Millisecond
				}
				testkit.Eventually(t, "a write", func() bool {
					_, err := store.Claim(t.Context(), claim)
					return err == nil && store.Finish(t.Context(), finish) == nil
				})
			})
		}
		writers.Wait()
		testkit.Eventually(t, "the sweeper", func() bool {
			time.Sleep(100 * time.Millisecond)
			// This fails until exactly three rows are left.
			return db.exec("INSERT INTO idem_schema SELECT CASE count(*) WHEN 3 THEN 0 ELSE 1 END FROM idem_records") == nil
		})
	})
}

func TestClaimThatIsOnlyReadBackIsWrittenAgain(t *testing.T) {
	onEach(t, []backend{postgres, mariadb}, func(t *testing.T, db database) {
		store, claim := open(t, db.url), newClaim("k")
		for writes := range 2 {
			var version int
			won := testkit.Must(store.Claim(t.Context(), claim))
			testkit.Check(db.pool(t, db.address()).QueryRowContext(t.Context(), "SELECT version FROM idem_records").Scan(&version))
			if won.Owner != claim.Owner || version != writes {
				t.Errorf("the record is %+v, at version %d", won, version)
			}
		}
	})
}
