//go:build linux

package load_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem/internal/testkit"
)

// TestSoak sends a steady mix, whose records expire early in the run. What the gateway holds in the last third must not be above the second's.
func TestSoak(t *testing.T) {
	const callers, samples = 64, 60
	length, pace := sized(3*time.Second, 20*time.Minute), 64*time.Millisecond
	r := start(t, func(w http.ResponseWriter, request *http.Request) {
		size, _ := io.Copy(io.Discard, request.Body) // a cut-off body is not forwarded
		answer(w, request)
		fmt.Fprint(w, strings.Repeat(" ", int(min(size, 64<<10))))
	}, "--retention", "2m")
	ctx, stop := context.WithCancel(t.Context())
	var all sync.WaitGroup
	for caller := range callers {
		all.Go(func() {
			ticker := time.NewTicker(pace)
			defer ticker.Stop()
			for n := caller; ctx.Err() == nil; n++ {
				<-ticker.C
				r.mixed(fmt.Sprint(caller, "-", n), n)
			}
		})
	}
	var thirds [3]usage
	var runs [3]int // by its end. A busy machine sends fewer, and so stores fewer.
	for i := range samples {
		time.Sleep(length / samples)
		now, peak := r.usage(), &thirds[3*i/samples]
		runs[3*i/samples] = r.ran()
		*peak = usage{max(peak.Memory, now.Memory), now.PeakMemory, max(peak.Store, now.Store), max(peak.Spool, now.Spool), max(peak.Goroutines, now.Goroutines), max(peak.Files, now.Files)}
	}
	stop()
	all.Wait()
	t.Logf("runs: %v\nthe most in each third:\n%+v\n%+v\n%+v", runs, thirds[0], thirds[1], thirds[2])
	second, last := thirds[1], thirds[2]
	grew := func(before, after, noise int64) bool { return after > before*11/10+noise }
	// A short run ends before anything can level off, and so checks only the answers and what is given back.
	if *full && (grew(second.Memory, last.Memory, 16) || grew(second.Store, last.Store, 8) || grew(second.Goroutines, last.Goroutines, 2*callers) || grew(second.Files, last.Files, 2*callers)) {
		t.Error("the gateway has not levelled off")
	}
	r.finish()
}

var smallText, largeText = strconv.Quote(string(letters[:510])), strconv.Quote(string(letters) + string(letters))

// mixed makes a request, which now and then is of a rarer kind.
func (r *rig) mixed(key string, n int) {
	client, text := r.client, smallText
	switch {
	case n%500 == 0:
		text = largeText
	case n%50 == 1:
		client = testkit.Client() // a new connection
	case n%50 == 2:
		r.post(client, key, strings.NewReader(text[:100]), int64(len(text))) // which breaks off
	case n%50 == 3:
		testkit.Send(client, testkit.NewRequest(r.Context(), http.MethodGet, r.URL, "")).WantFresh(r, 200)
	}
	answers := make([]testkit.Answer, 1+n%10/9) // a double click
	var clicks sync.WaitGroup
	for i := range answers {
		clicks.Go(func() { _, answers[i] = r.post(client, key, strings.NewReader(text), int64(len(text))) })
	}
	if clicks.Wait(); n%5 == 0 {
		_, retry := r.post(client, key, strings.NewReader(text), int64(len(text)))
		answers = append(answers, retry)
	}
	for _, got := range answers {
		if got.Status != http.StatusOK || got.Body != answers[0].Body {
			r.Errorf("%s got %d %.200q, %v", key, got.Status, got.Body, got.Err)
		}
	}
}
