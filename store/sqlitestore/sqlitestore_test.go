package sqlitestore

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/sqlkit"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/store/storetest"
)

func newPath(t *testing.T) string {
	t.Helper()
	return filepath.Join(t.TempDir(), "my idem #1 ü?.db")
}

func open(t *testing.T, path string) *Store {
	t.Helper()
	store, err := Open(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { testkit.Check(store.Close()) })
	return store
}

func TestSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T) (a, b idem.Store) {
		path := newPath(t)
		return open(t, path), open(t, path)
	})
}

func claimOf(key string) idem.Claim {
	return idem.Claim{Lease: idem.Lease{ID: idem.Identity{Key: key}.ID(), Owner: idem.Owner{1}, For: time.Hour, Keep: time.Hour}, Meta: []byte("meta")}
}

func put(store *Store, key, result string, keep time.Duration) error {
	claim := claimOf(key)
	if _, err := store.Claim(context.Background(), claim); err != nil {
		return err
	}
	return store.Finish(context.Background(), idem.Finish{ID: claim.ID, Owner: claim.Owner, State: idem.Done, Result: []byte(result), Keep: keep})
}

// onWriter runs a query that gives one number on the store's own connection.
func onWriter(store *Store, sql string) int {
	return testkit.Must(call(context.Background(), store, store.writes.Do, func(c *conn, _ int64) (int, error) { return c.queryInt(sql) }))
}

func execute(path, sql string) {
	c := testkit.Must(connect(path))
	testkit.Check(errors.Join(c.db.Exec(sql), c.close()))
}

func TestCommitsAreSyncedAndFilesArePrivate(t *testing.T) {
	path := newPath(t)
	store := open(t, path)
	testkit.Check(put(store, "k", "r", time.Hour))
	const full = 2
	if got := onWriter(store, "PRAGMA synchronous"); got != full {
		t.Errorf("synchronous is %d", got)
	}
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if mode := testkit.Must(os.Stat(path + suffix)).Mode().Perm(); mode != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("the file %q has mode %v", suffix, mode)
		}
	}
}

func TestManyOpenANewFileAtOnce(t *testing.T) {
	for range 5 {
		path := newPath(t)
		var all sync.WaitGroup
		for i := range 6 {
			all.Go(func() {
				store, err := Open(t.Context(), path)
				if err == nil {
					err = errors.Join(put(store, strconv.Itoa(i), "r", time.Hour), store.Close())
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		if rows := onWriter(open(t, path), "SELECT count(*) FROM idem_records"); rows != 6 {
			t.Fatalf("%d records", rows)
		}
	}
}

func TestSweeperDeletesExpiredRowsOnly(t *testing.T) {
	store := open(t, newPath(t))
	var all sync.WaitGroup
	for i := range sqlkit.SweepStep + 50 {
		all.Go(func() {
			if err := put(store, strconv.Itoa(i), "r", time.Millisecond); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	testkit.Check(put(store, "kept", "r", time.Hour))
	dead := claimOf("dead")
	dead.For, dead.Keep = time.Millisecond, time.Millisecond
	testkit.Must(store.Claim(t.Context(), dead))
	testkit.Must(store.Claim(t.Context(), claimOf("running")))
	testkit.Check(store.Finish(t.Context(), idem.Finish{Owner: idem.Owner{2}, Keep: time.Millisecond}))

	testkit.Eventually(t, "the sweeper", func() bool { return onWriter(store, "SELECT count(*) FROM idem_records WHERE state = 2") == 1 })
	testkit.Eventually(t, "the rarer sweeps", func() bool {
		store.sweep(t.Context(), sweepUnfinished)
		store.sweep(t.Context(), sweepTombstones)
		return onWriter(store, "SELECT (SELECT count(*) FROM idem_records) + (SELECT count(*) FROM idem_barred)") == 2
	})
}

func TestUnusableFileIsRefusedAndLeftAlone(t *testing.T) {
	rewrite := func(change func([]byte) []byte) func(string) {
		return func(path string) { testkit.Check(os.WriteFile(path, change(testkit.Must(os.ReadFile(path))), 0o600)) }
	}
	for name, test := range map[string]struct {
		spoil func(path string)
		want  string
	}{
		"text":      {rewrite(func([]byte) []byte { return bytes.Repeat([]byte("not a database\n"), 99) }), "damaged"},
		"truncated": {rewrite(func(file []byte) []byte { return file[:len(file)/2] }), "damaged"},
		"zeroed":    {rewrite(func(file []byte) []byte { clear(file[len(file)/2:][:8192]); return file }), "damaged"},
		"index entry changed": {rewrite(func(file []byte) []byte {
			id := claimOf("7").ID
			at := bytes.Index(file[3*4096:], id[:6]) + 3*4096 // the index is the fourth page
			file[at+5] ^= 1
			return file
		}), "damaged"},
		"newer schema": {func(path string) { execute(path, "UPDATE idem_schema SET version = 99") }, "version 99"},
		"table gone":   {func(path string) { execute(path, "DROP TABLE idem_records") }, "idem_records"},
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			store := open(t, path)
			for i := range 100 {
				testkit.Check(put(store, strconv.Itoa(i), strings.Repeat("r", 900), time.Hour))
			}
			testkit.Check(store.Close())
			test.spoil(path)
			before := testkit.Must(os.ReadFile(path))
			if _, err := Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), test.want) || !strings.Contains(err.Error(), path) {
				t.Fatalf("Open = %v, want an error with %q and the path", err, test.want)
			}
			if !bytes.Equal(before, testkit.Must(os.ReadFile(path))) {
				t.Fatal("the file was changed")
			}
		})
	}
}

func TestBadPathNamesItsCause(t *testing.T) {
	for path, want := range map[string]string{
		"": "not a file", ":memory:": "not a file", t.TempDir(): "directory", filepath.Join(t.TempDir(), "missing", "idem.db"): "does not exist",
	} {
		if _, err := Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Open(%q) = %v, want an error with %q", path, err, want)
		}
	}
}

func wantRefusal(t *testing.T, err error, cause string) {
	t.Helper()
	if refusal, ok := errors.AsType[*idem.Error](err); !ok || refusal.Code != idem.ErrStoreUnavailable || !strings.Contains(refusal.Detail, cause) {
		t.Fatalf("got %v, want store-unavailable with %q", err, cause)
	}
}

func TestDamagedRowFailsAloneAndIsNeverReplayed(t *testing.T) {
	path := newPath(t)
	store := open(t, path)
	testkit.Check(errors.Join(put(store, "bad", "$100", time.Hour), put(store, "good", "$200", time.Hour)))
	execute(path, "UPDATE idem_records SET result = CAST('$900' AS BLOB) WHERE seq = 1")
	claiming := func(key string) *operation {
		claim := claimOf(key)
		return &operation{run: func(c *conn, now int64) error {
			_, err := c.claim(&claim, now, anySize)
			return err
		}}
	}
	store.stopSweeping()
	batch := []*operation{claiming("new"), claiming("bad"), claiming("good")}
	if store.commit(t.Context(), batch); batch[0].err != nil || batch[2].err != nil {
		t.Fatalf("its neighbours failed: %v, %v", batch[0].err, batch[2].err)
	}
	wantRefusal(t, store.fail(batch[1].err), "damaged")
	if record := testkit.Must(store.Get(t.Context(), claimOf("new").ID)); record.State != idem.Running {
		t.Fatalf("the new record is %v", record.State)
	}
}

func TestFullFileRefusesClaimsAndStillReplays(t *testing.T) {
	store := open(t, newPath(t))
	testkit.Check(put(store, "early", "r", time.Hour))
	onWriter(store, "PRAGMA max_page_count = 1") // which stops at the present size
	claim := claimOf("late")
	claim.Meta = make([]byte, 1<<20)
	_, err := store.Claim(t.Context(), claim)
	wantRefusal(t, err, "full")
	if record, err := store.Claim(t.Context(), claimOf("early")); string(record.Result) != "r" {
		t.Fatalf("the replay is %q, %v", record.Result, err)
	}
	onWriter(store, "PRAGMA max_page_count = 1000000")
	testkit.Must(store.Claim(t.Context(), claim))
}

func TestLockedFileIsRefusedUntilItIsFree(t *testing.T) {
	path := newPath(t)
	store, other := open(t, path), testkit.Must(sqlite3.OpenFlags(path, sqlite3.OPEN_READWRITE))
	testkit.Check(errors.Join(other.BusyTimeout(time.Minute), other.Exec("BEGIN IMMEDIATE")))
	wantRefusal(t, put(store, "k", "r", time.Hour), "locked")
	testkit.Check(errors.Join(other.Close(), put(store, "k", "r", time.Hour), store.Close()))
	wantRefusal(t, put(store, "k", "r", time.Hour), "closed")
}

func TestFileCanHoldOtherTables(t *testing.T) {
	path := newPath(t)
	testkit.Check(os.WriteFile(path, nil, 0o600))
	execute(path, "CREATE TABLE orders (id); INSERT INTO orders VALUES (7); PRAGMA user_version = 42")
	store := open(t, path)
	testkit.Check(put(store, "k", "r", time.Hour))
	if onWriter(store, "SELECT id FROM orders") != 7 || onWriter(store, "PRAGMA user_version") != 42 {
		t.Fatal("the application's data changed")
	}
}

func TestDeletedFileTakesNoMoreClaims(t *testing.T) {
	for _, suffix := range []string{"", "-wal"} {
		path := newPath(t)
		store := open(t, path)
		testkit.Check(errors.Join(put(store, "k", "r", time.Hour), os.Remove(path+suffix)))
		wantRefusal(t, put(store, "new", "r", time.Hour), "deleted")
		if suffix == "" {
			if _, err := Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), "-wal file holds records") {
				t.Fatalf("Open = %v", err)
			}
		}
	}
}
