//go:build linux

package load_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

const largeSize = 4_000_000

// noise is random, so that no store can compress it.
var noise = sync.OnceValue(func() []byte {
	data := make([]byte, largeSize)
	_, _ = rand.Read(data) // never fails
	return data
})

func largeBody(key string) io.Reader {
	return io.MultiReader(strings.NewReader(key), bytes.NewReader(noise()[len(key):]))
}

// exports gives each key that starts with "large" 4 MB of its own. Every other one has no Content-Length.
func exports(w http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("Idempotency-Key")
	if !strings.HasPrefix(key, "large") {
		fmt.Fprint(w, checksum(r.Body))
		return
	}
	if key[len(key)-1]%2 == 0 {
		w.Header().Set("Content-Length", strconv.Itoa(largeSize))
	}
	_, _ = io.Copy(w, largeBody(key)) // the client checks what arrives
}

// download asks for a large response, and checks its body without keeping it.
func (r *rig) download(key string) {
	ending := "broken"
	request := testkit.NewRequest(r.Context(), http.MethodPost, r.URL+"/pay", "{}", "Idempotency-Key: "+key)
	request.GetBody = nil // so that the client sends nothing twice
	if response, err := r.client.Do(request); err == nil {
		defer response.Body.Close()
		head := testkit.Answer{Status: response.StatusCode, Header: response.Header}
		if head.Code() != "" || checksum(response.Body) == checksum(largeBody(key)) {
			ending = endingOf(head)
		}
	}
	r.note(ending)
}

// downloadAtOnce expects every download to end in the same way, and small requests to be served meanwhile.
func (r *rig) downloadAtOnce(what string, count int, want string, key func(i int) string) {
	r.Helper()
	before, since, done := r.count(want), time.Now(), make(chan struct{})
	var clients sync.WaitGroup
	for i := range count {
		clients.Go(func() { r.download(key(i)) })
	}
	go func() { clients.Wait(); close(done) }()
	var slowest time.Duration
	for running := true; running; {
		sent := time.Now()
		if small := testkit.Post(r, r.URL+"/pay", rand.Text(), "{}"); small.Status != http.StatusOK {
			r.Errorf("a small request among %s got %d %s %v", what, small.Status, small.Code(), small.Err)
			<-done
		}
		slowest = max(slowest, time.Since(sent))
		select {
		case <-done:
			running = false
		case <-time.After(50 * time.Millisecond):
		}
	}
	if r.count(want)-before != count {
		r.Fatalf("after %s, the requests have ended as %v. The log:\n%.3000s", what, r.ended, &r.Logs)
	}
	r.Logf("%d %s took %v, and the slowest small request %v: %+v", count, what, time.Since(since).Round(time.Millisecond), slowest.Round(time.Millisecond), r.usage())
}

// storeFlags start a server for each store but the default one.
var storeFlags = map[string]func(t *testing.T) []string{
	"sqlite": func(*testing.T) []string { return nil },
	"redis": func(t *testing.T) []string {
		server, err := testserver.Redis("redis-server", "--appendonly", "yes", "--auto-aof-rewrite-percentage", "0")
		return []string{"--store", "redis://" + started(t, server, err).Address}
	},
	"postgres": func(t *testing.T) []string {
		server, err := testserver.Postgres()
		return []string{"--store", testserver.PostgresURL(started(t, server, err).Address, "postgres")}
	},
	"mariadb": func(t *testing.T) []string {
		server, err := testserver.MySQL("mariadbd")
		testkit.Check(testserver.ExecMySQL(t.Context(), started(t, server, err).Address, "", "CREATE DATABASE idem"))
		return []string{"--store", "mysql://root@" + server.Address + "/idem"}
	},
}

func started(t *testing.T, server *testserver.Server, err error) *testserver.Server {
	t.Helper()
	testserver.Need(t, err)
	t.Cleanup(server.Stop)
	return server
}

func TestLargeResults(t *testing.T) {
	for name, flags := range storeFlags {
		if !*full && name != "sqlite" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			count := sized(12, 400)
			r := startWithin(t, sized(96*mebibyte, memoryLimit), "", exports, flags(t)...)
			one, each := func(int) string { return "large" }, func(i int) string { return fmt.Sprint("large-", i) }
			r.download(one(0))
			r.downloadAtOnce("retries of one result", count, "replayed", one)
			r.downloadAtOnce("first requests", count, "200", each)
			r.downloadAtOnce("retries of different results", count, "replayed", each)
			r.finish()
		})
	}
}

// stall starts a request on a connection that takes in little, and leaves it there.
func (r *rig) stall(key string, declared int, body []byte) net.Conn {
	conn := testkit.Must(new(net.Dialer).DialContext(r.Context(), "tcp", strings.TrimPrefix(r.URL, "http://")))
	testkit.Check(conn.(*net.TCPConn).SetReadBuffer(4 << 10))
	fmt.Fprintf(conn, "POST /pay HTTP/1.1\r\nHost: %s\r\nIdempotency-Key: %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", conn.RemoteAddr(), key, declared, body)
	return conn
}

// Together the stalled clients want more than the memory and the disk that bodies may have.
func TestStalledClients(t *testing.T) {
	download := func(r *rig, key string) net.Conn {
		conn := r.stall(key, 2, []byte("{}"))
		response := testkit.Must(http.ReadResponse(bufio.NewReader(conn), nil)) // closing it would read the body
		r.note(endingOf(testkit.Answer{Status: response.StatusCode, Header: response.Header}))
		return conn
	}
	for name, stall := range map[string]func(r *rig, key string) net.Conn{
		"first responses": download,
		"replays": func(r *rig, key string) net.Conn {
			r.download(key)
			return download(r, key)
		},
		"uploads": func(r *rig, key string) net.Conn { return r.stall(key, largeSize+1, noise()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, exports, "--max-buffer-size", sized("1MiB", "96MiB"), "--max-spool-size", sized("12MiB", "400MiB"))
			stalled := make([]net.Conn, sized(5, 200))
			for i := range stalled {
				stalled[i] = stall(r, fmt.Sprint("large-stalled-", i))
			}
			used := r.usage()
			t.Logf("stalled: %+v", used)
			if *full && used.PeakMemory > 600 { // MiB, where the bodies together have 800
				t.Error("the bodies of the stalled clients are kept in memory")
			}
			for _, size := range []int{256, 256 << 10, 2 * mebibyte} {
				if ending, got := r.post(r.client, fmt.Sprint(size), &slowBody{size: size}, int64(size)); got.Body != checksum(&slowBody{size: size}) {
					t.Errorf("an upload of %d bytes ended as %s", size, ending)
				}
			}
			each := func(i int) string { return fmt.Sprint("large-", i) }
			r.downloadAtOnce("first requests", sized(2, 50), "200", each)
			r.downloadAtOnce("retries", sized(2, 50), "replayed", each)
			if r.count("overloaded") > 0 || !r.Logs.Has("a slow client was cut off") {
				t.Errorf("the requests ended as %v. The log:\n%.3000s", r.ended, &r.Logs)
			}
			for _, conn := range stalled {
				testkit.Check(conn.Close())
			}
			r.finish()
		})
	}
}
