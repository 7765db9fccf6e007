//go:build unix

package stores_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/rueidis"

	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/lock"
)

var writeFixtures = flag.String("write-fixtures", "", "keep what this release stores under a new `name`, for later releases to open")

// fixture is what a release left in one store. It is never rewritten.
type fixture struct {
	storedWork
	FencingToken int64
	// One of these has the data.
	File       []byte         `json:",omitempty"`
	Statements []string       `json:",omitempty"`
	Keys       []fixtureValue `json:",omitempty"`
}

type fixtureValue struct {
	Key       string
	Value     []byte
	ExpiresAt int64
}

func TestWhatEachReleaseStoredStillOpens(t *testing.T) {
	for name, b := range map[string]backend{"sqlite": sqlite, "redis": redis, "postgres": postgres, "mysql": mysql} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if *writeFixtures != "" {
				writeFixture(t, b.database(t), fmt.Sprintf("testdata/stored/%s-%s.json", name, *writeFixtures))
			}
			files := testkit.Must(filepath.Glob("testdata/stored/" + name + "-*.json"))
			for _, file := range files {
				var f fixture
				testkit.Check(json.Unmarshal(testkit.Must(os.ReadFile(file)), &f))
				db := b.database(t)
				f.restore(t, db)
				store := testkit.Must(tryOpen(t, db.url, &testkit.Log{}))
				want := 2
				if f.Reopened {
					want += 2
				}
				if unfinished := listUnfinished(t, store); len(unfinished) != want {
					t.Errorf("%s has %d unfinished records", file, len(unfinished))
				}
				if got := f.request(t, store); !maps.Equal(got, f.Answers) || fencingToken(t, store) <= f.FencingToken {
					t.Errorf("%s gives %v, or an old fencing token", file, got)
				}
			}
			if len(files) == 0 {
				t.Error("there is no fixture")
			}
		})
	}
}

func fencingToken(t *testing.T, store storeurl.Store) int64 {
	t.Helper()
	locker := testkit.Must(lock.New(store, lock.Options{}))
	held := testkit.Must(locker.Lock(t.Context(), "tea"))
	testkit.Check(held.Unlock())
	testkit.Check(locker.Shutdown(t.Context()))
	return lock.Token(held.Context())
}

func writeFixture(t *testing.T, db database, path string) {
	t.Helper()
	var f fixture
	store := testkit.Must(tryOpen(t, db.url, &testkit.Log{}))
	f.Answers, f.FencingToken = f.request(t, store), fencingToken(t, store)
	delete(f.Answers, "unknown ran")
	switch file, isFile := strings.CutPrefix(db.url, "sqlite:"); {
	case isFile:
		testkit.Must(db.pool(t, "").ExecContext(t.Context(), "VACUUM INTO ?", file+".copy"))
		f.File = testkit.Must(os.ReadFile(file + ".copy"))
	case db.exec == nil:
		f.Keys = dumpRedis(t, db)
	default:
		f.Statements = append([]string{testkit.Must(storeurl.Parse(db.url)).Schema}, dumpSQL(t, db)...)
	}
	out := testkit.Must(os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600))
	testkit.Must(out.Write(append(testkit.Must(json.MarshalIndent(f, "", "\t")), '\n')))
	testkit.Check(out.Close())
}

func redisClient(t *testing.T, db database) rueidis.Client {
	t.Helper()
	client := testkit.Must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{db.server.Address}}))
	t.Cleanup(client.Close)
	return client
}

// dumpRedis leaves out the index, which is made again from the records.
func dumpRedis(t *testing.T, db database) (values []fixtureValue) {
	t.Helper()
	ctx, client := t.Context(), redisClient(t, db)
	for _, key := range testkit.Must(client.Do(ctx, client.B().Keys().Pattern("*").Build()).AsStrSlice()) {
		if !strings.HasPrefix(key, "idem:open") {
			values = append(values, fixtureValue{key, testkit.Must(client.Do(ctx, client.B().Get().Key(key).Build()).AsBytes()),
				testkit.Must(client.Do(ctx, client.B().Pexpiretime().Key(key).Build()).AsInt64())})
		}
	}
	return values
}

func dumpSQL(t *testing.T, db database) (statements []string) {
	t.Helper()
	blob := func(column string) string {
		return fmt.Sprintf(db.either(`'''\x' || encode(%s, 'hex') || ''''`, `CONCAT('X''', HEX(%s), '''')`), column)
	}
	columns, values := "claimed_at, lease_until, expires_at, barred_until, version, state", ""
	for _, column := range []string{"id", "owner", "meta", "bars", "result"} {
		values += ", COALESCE(" + blob(column) + ", 'NULL')"
	}
	rows := testkit.Must(db.pool(t, db.server.Address).QueryContext(t.Context(),
		"SELECT CONCAT('INSERT INTO idem_records ("+columns+", id, owner, meta, bars, result) VALUES (', CONCAT_WS(', ', "+columns+values+"), ')') FROM idem_records "+
			"UNION ALL SELECT CONCAT('UPDATE idem_locks SET entries = ', "+blob("entries")+", ', version = ', version, ' WHERE bucket = ', bucket) FROM idem_locks WHERE LENGTH(entries) > 0"))
	defer rows.Close()
	for rows.Next() {
		statements = append(statements, "")
		testkit.Check(rows.Scan(&statements[len(statements)-1]))
	}
	testkit.Check(rows.Err())
	return statements
}

func (f *fixture) restore(t *testing.T, db database) {
	t.Helper()
	if f.File != nil {
		testkit.Check(os.WriteFile(strings.TrimPrefix(db.url, "sqlite:"), f.File, 0o600))
	}
	for _, statement := range f.Statements {
		testkit.Check(db.exec(statement))
	}
	for _, v := range f.Keys {
		command := []string{"SET", v.Key, string(v.Value)}
		if v.ExpiresAt > 0 {
			command = append(command, "PXAT", fmt.Sprint(v.ExpiresAt))
		}
		testkit.Must(db.server.Command(t.Context(), command...))
	}
}
