//go:build linux

package load_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

func TestBudgetsFollowTheMemoryLimit(t *testing.T) {
	const limit, connections = 48 * mebibyte, 1024
	r := startWithin(t, limit, "", answer)
	var open []net.Conn
	dial := func(count int) {
		for len(open) < count {
			open = append(open, testkit.Must(new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(r.URL, "http://"))))
		}
	}
	ask := func(path string) (status int, closes bool) {
		dial(len(open) + 1) // connections are accepted in order, so the others are counted by then
		conn := open[len(open)-1]
		fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: shop\r\n\r\n", path)
		response := testkit.Must(http.ReadResponse(bufio.NewReader(conn), nil))
		return testkit.Read(response).Status, response.Close
	}
	for _, c := range []struct {
		open   int
		path   string
		status int
		closes bool
	}{{connections / 2, "/", 200, false}, {connections - 50, "/", 200, true}, {connections + 50, "/", 503, true}, {connections + 60, "/_idem/healthz", 200, true}} {
		dial(c.open)
		if status, closes := ask(c.path); status != c.status || closes != c.closes {
			t.Errorf("%+v: got %d, and closing is %t", c, status, closes)
		}
	}
	for _, conn := range open {
		testkit.Check(conn.Close())
	}
	if r.finish(); r.metric(`idem_requests_total\{outcome="overloaded".*\}`) != 1 {
		t.Error("the refusal was not counted")
	}

	work, letGo := held(t)
	r = startWithin(t, limit, "", work)
	var clients sync.WaitGroup
	for i := range 40 { // each of which is within the default budget for bodies
		clients.Go(func() { r.post(r.client, fmt.Sprint(i), &slowBody{size: mebibyte / 2}, mebibyte/2) })
	}
	testkit.Eventually(t, "runs and refusals", func() bool { return r.ran()+r.count("overloaded")+r.count("broken") == 40 })
	inMemory := 40*mebibyte/2 - r.spooled()
	letGo()
	if clients.Wait(); r.count("200") != 40 || inMemory == 0 || inMemory > limit/8 {
		t.Errorf("%d bytes stayed in memory, and the requests ended as %v", inMemory, r.ended)
	}
	r.finish()
}

func TestRunningOutOfFilesIsOverload(t *testing.T) {
	work, letGo := held(t)
	r, clients := startWithin(t, memoryLimit, "ulimit -n 100 &&", work), make([]*http.Client, 60)
	for i := range clients {
		clients[i] = &http.Client{Transport: &http.Transport{}}
		testkit.Send(clients[i], testkit.NewRequest(t.Context(), http.MethodGet, r.URL+"/_idem/healthz", "")).WantFresh(t, 200)
	}
	var all sync.WaitGroup
	for i, client := range clients {
		all.Go(func() {
			r.pay(client, fmt.Sprint(i))
			client.CloseIdleConnections()
		})
	}
	testkit.Eventually(t, "a refusal", func() bool { return r.count("overloaded") > 0 })
	letGo()
	if all.Wait(); r.count("200") != r.ran() || r.count("200")+r.count("overloaded") != len(clients) {
		t.Errorf("the requests ended as %v", r.ended)
	}
	r.finish()
}
