//go:build linux

package load_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem/internal/testkit"
)

func answer(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, rand.Text()) }

// held answers once it is let go.
func held(t *testing.T) (work http.HandlerFunc, letGo func()) {
	gate := make(chan struct{})
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-gate:
		case <-t.Context().Done():
		}
		answer(w, r)
	}, sync.OnceFunc(func() { close(gate) })
}

// inTurns makes count calls, some hundred at a time.
func inTurns(count int, call func(i int)) {
	const atOnce = 250
	var callers sync.WaitGroup
	for first := range atOnce {
		callers.Go(func() {
			for i := first; i < count; i += atOnce {
				call(i)
			}
		})
	}
	callers.Wait()
}

func TestOpenConnections(t *testing.T) {
	r, clients := start(t, answer), make([]*http.Client, sized(500, 10_000))
	for i := range clients {
		clients[i] = &http.Client{Transport: &http.Transport{}}
	}
	for round := range 6 {
		inTurns(len(clients), func(i int) { r.pay(clients[i], fmt.Sprint(round/2, "-", i)) })
	}
	open := r.usage()
	if t.Logf("open:  %+v", open); open.Files < int64(len(clients)) || r.count("200") != 3*len(clients) || r.count("replayed") != 3*len(clients) {
		t.Errorf("the requests ended as %v", r.ended)
	}
	for _, client := range clients {
		client.CloseIdleConnections()
	}
	r.finish()
}

func TestDuplicatesOfOneKey(t *testing.T) {
	work, letGo := held(t)
	r, bodies := start(t, work, "--wait", "2m", "--timeout", "2m"), make([]string, sized(500, 10_000))
	var clients sync.WaitGroup
	for i := range bodies {
		clients.Go(func() {
			_, got := r.pay(r.client, "k")
			bodies[i] = got.Body
		})
	}
	testkit.Eventually(t, "all to wait", func() bool { return int(r.metric("idem_requests_in_flight")) == len(bodies) })
	t.Logf("waiting: %+v", r.usage())
	since := time.Now()
	letGo()
	clients.Wait()
	t.Logf("all were answered in %v", time.Since(since).Round(time.Millisecond))
	if r.ran() != 1 || r.count("replayed") != len(bodies)-1 || len(slices.Compact(bodies)) != 1 {
		t.Errorf("the requests ended as %v", r.ended)
	}
	r.finish()
}

// The upstream answers nobody until the excess has been refused, so a refusal that queued behind the others would never come.
func TestExcessIsRefusedWhileTheRestWaits(t *testing.T) {
	work, letGo := held(t)
	admitted, excess := sized(200, 5_000), sized(300, 10_000)
	r := start(t, work, "--max-in-flight", fmt.Sprint(admitted), "--timeout", "2m")
	var clients sync.WaitGroup
	for i := 0; r.count("overloaded") == 0; i++ {
		clients.Go(func() { r.pay(r.client, fmt.Sprint("first-", i)) })
		if i%50 == 0 || i > admitted-50 {
			testkit.Eventually(t, "a run or a refusal", func() bool { return r.ran()+r.count("overloaded") > i })
		}
	}
	times := make([]time.Duration, excess)
	inTurns(excess, func(i int) {
		since := time.Now()
		r.pay(r.client, fmt.Sprint("excess-", i))
		times[i] = time.Since(since)
	})
	slices.Sort(times)
	t.Logf("a refusal takes %v, and %v at the 99th percentile\nfull:  %+v", times[excess/2].Round(time.Microsecond), times[excess*99/100].Round(time.Microsecond), r.usage())
	letGo()
	clients.Wait()
	if r.count("overloaded") < excess*99/100 || r.ran() > admitted*101/100+1 || r.count("200") != r.ran() || len(r.ended) != 2 {
		t.Errorf("%d ran, and the requests ended as %v", r.ran(), r.ended)
	}
	r.finish()
}

// slowBody is a JSON string that comes in 256 parts.
type slowBody struct {
	size, sent int
	pause      time.Duration
}

var letters = bytes.Repeat([]byte("x"), mebibyte)

func (b *slowBody) Read(p []byte) (int, error) {
	part := b.size / 256
	if b.sent == b.size {
		return 0, io.EOF
	} else if b.sent%part == 0 {
		time.Sleep(b.pause)
	}
	n := copy(p, letters[:part-b.sent%part])
	if b.sent == 0 {
		p[0] = '"'
	}
	if b.sent += n; b.sent == b.size {
		p[n-1] = '"'
	}
	return n, nil
}

func checksum(body io.Reader) string {
	sum := crc32.NewIEEE()
	size, err := io.Copy(sum, body)
	return fmt.Sprint(size, sum.Sum32(), err)
}

// Together the uploads are three times the spool's budget. Those that are refused try again, as clients do.
func TestSlowUploads(t *testing.T) {
	uploads, size, budget := sized(12, 200), sized(4, 64)*mebibyte, sized[int64](16, 4096)*mebibyte
	r := start(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, checksum(r.Body)) }, "--max-spool-size", fmt.Sprint(budget))
	want := checksum(&slowBody{size: size})
	var clients sync.WaitGroup
	for i := range uploads {
		clients.Go(func() {
			for t.Context().Err() == nil {
				// A client that is refused while it sends may see the connection break before it sees the answer.
				ending, got := r.post(r.client, fmt.Sprint(i), &slowBody{size: size, pause: sized(time.Millisecond, 80*time.Millisecond)}, int64(size))
				if ending != "broken" && got.Header.Get("X-Should-Retry") != "true" {
					if got.Body != want {
						t.Errorf("an upload ended as %s: %.200s", ending, got.Body)
					}
					return
				}
				time.Sleep(sized(50*time.Millisecond, time.Second))
			}
		})
	}
	done, since, peak := make(chan struct{}), time.Now(), int64(0)
	go func() { clients.Wait(); close(done) }()
	for running := true; running; peak = max(peak, r.spooled()) {
		select {
		case <-done:
			running = false
		case <-time.After(20 * time.Millisecond):
		}
	}
	// The files are not measured at one instant, so a part may be counted beside the file that made room for it.
	if t.Logf("they took %v, and at most %d MiB of disk", time.Since(since).Round(time.Second), peak/mebibyte); peak > budget+2*int64(size) || r.ran() != uploads {
		t.Errorf("%d ran, and the requests ended as %v", r.ran(), r.ended)
	}
	r.finish()
}
