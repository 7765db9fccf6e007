//go:build unix

package stores_test

import (
	"crypto/rand"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

var (
	startedMu sync.Mutex
	started   []*testserver.Server
)

var idemCommand testkit.Command

func TestMain(m *testing.M) {
	if args := strings.Split(os.Getenv(contenderVariable), "\n"); len(args) == 3 {
		contend(args[0], args[1], args[2])
	}
	m.Run()
	idemCommand.Remove()
	for _, server := range started {
		server.Stop()
	}
}

type starter = func() (*testserver.Server, error)

// shared starts a server when the first test needs it.
func shared(start starter) starter {
	return sync.OnceValues(func() (*testserver.Server, error) {
		server, err := start()
		if err == nil {
			startedMu.Lock()
			defer startedMu.Unlock()
			started = append(started, server)
		}
		return server, err
	})
}

func running(t *testing.T, start starter) *testserver.Server {
	t.Helper()
	server, err := start()
	testserver.Need(t, err)
	return server
}

// own starts a server for this test alone.
func own(t *testing.T, start starter) *testserver.Server {
	t.Helper()
	server := running(t, start)
	t.Cleanup(server.Stop)
	return server
}

// database is an empty store on a running server.
type database struct {
	server *testserver.Server
	url    string
	// exec runs SQL in it, as its administrator.
	exec func(sql string) error
}

type backend struct {
	name  string
	start starter
	empty func(*testing.T, *testserver.Server) database
}

func (b backend) database(t *testing.T) database {
	t.Helper()
	return b.empty(t, running(t, b.start))
}

func newName() string { return "db_" + strings.ToLower(rand.Text()) }

func redisWith(program string, args ...string) starter {
	return func() (*testserver.Server, error) { return testserver.Redis(program, args...) }
}

func emptyRedis(scheme string) func(*testing.T, *testserver.Server) database {
	return func(t *testing.T, server *testserver.Server) database {
		for _, node := range append([]*testserver.Server{server}, server.Others...) {
			testkit.Must(node.Command(t.Context(), "FLUSHALL"))
			testkit.Must(node.Command(t.Context(), "SCRIPT", "FLUSH"))
		}
		return database{server: server, url: scheme + "://" + server.Address}
	}
}

func emptyPostgres(isolation string) func(*testing.T, *testserver.Server) database {
	return func(t *testing.T, server *testserver.Server) database {
		name := newName()
		for _, sql := range []string{"CREATE DATABASE " + name, "ALTER DATABASE " + name + " SET default_transaction_isolation = '" + isolation + "'"} {
			testkit.Check(testserver.ExecPostgres(t.Context(), testserver.PostgresURL(server.Address, "postgres"), sql))
		}
		url := testserver.PostgresURL(server.Address, name)
		return database{server, url, func(sql string) error { return testserver.ExecPostgres(t.Context(), url, sql) }}
	}
}

func emptyMySQL(t *testing.T, server *testserver.Server) database {
	t.Helper()
	name := newName()
	testkit.Check(testserver.ExecMySQL(t.Context(), server.Address, "", "CREATE DATABASE "+name))
	return database{server, "mysql://root@" + server.Address + "/" + name, func(sql string) error { return testserver.ExecMySQL(t.Context(), server.Address, name, sql) }}
}

var (
	postgresServer = shared(func() (*testserver.Server, error) { return testserver.Postgres() })

	redis    = backend{"redis", shared(redisWith("redis-server", "--appendonly", "yes", "--appendfsync", "always")), emptyRedis("redis")}
	valkey   = backend{"valkey", shared(redisWith("valkey-server")), emptyRedis("redis")}
	cluster  = backend{"cluster", shared(testserver.RedisCluster), emptyRedis("redis+cluster")}
	sentinel = backend{"sentinel", shared(testserver.RedisSentinel), func(t *testing.T, server *testserver.Server) database {
		testkit.Must(server.Others[0].Command(t.Context(), "FLUSHALL"))
		return database{server: server, url: "redis+sentinel://" + server.Address + "/main/2?wait_replicas=1"}
	}}
	postgres     = backend{"postgres", postgresServer, emptyPostgres("read committed")}
	serializable = backend{"serializable", postgresServer, emptyPostgres("serializable")}
	pgbouncer    = backend{"pgbouncer", shared(func() (*testserver.Server, error) {
		server, err := postgresServer()
		if err != nil {
			return nil, err
		}
		return testserver.PgBouncer(server)
	}), emptyPostgres("repeatable read")}
	mysql   = backend{"mysql", shared(func() (*testserver.Server, error) { return testserver.MySQL("mysqld") }), emptyMySQL}
	mariadb = backend{"mariadb", shared(func() (*testserver.Server, error) { return testserver.MySQL("mariadbd") }), emptyMySQL}

	everyBackend = []backend{redis, valkey, cluster, sentinel, postgres, serializable, pgbouncer, mysql, mariadb}
	sqlBackends  = []backend{postgres, pgbouncer, mysql, mariadb}
	// These have one address, so a proxy can stand in front of all of it.
	singleBackends = []backend{redis, postgres, mysql, mariadb}
)

func onEach(t *testing.T, backends []backend, test func(*testing.T, database)) {
	t.Helper()
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			test(t, b.database(t))
		})
	}
}

func tryOpen(t *testing.T, url string, log *testkit.Log) (storeurl.Store, error) {
	t.Helper()
	parsed, err := storeurl.Parse(url)
	if err != nil {
		return nil, err
	}
	store, err := parsed.Open(t.Context(), log.Logger())
	if err == nil {
		t.Cleanup(func() { testkit.Check(store.Close()) })
	}
	return store, err
}

func open(t *testing.T, url string) idem.Store {
	t.Helper()
	store, err := tryOpen(t, url, &testkit.Log{})
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func newClaim(key string) idem.Claim {
	return idem.Claim{
		Lease: idem.Lease{ID: idem.Identity{Key: key}.ID(), Owner: idem.Owner([]byte(rand.Text())), For: 30 * time.Second, Keep: time.Hour},
		Meta:  []byte("meta"),
	}
}

func finishOf(claim idem.Claim, state idem.State, result string) idem.Finish {
	return idem.Finish{ID: claim.ID, Owner: claim.Owner, State: state, Result: []byte(result), Keep: time.Hour}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}
