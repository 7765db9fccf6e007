package idemclient_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemclient"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

// wire carries requests to a handler without a network, so that time can be simulated.
type wire struct {
	handler  http.Handler
	attempts []attempt
}

type attempt struct {
	at        time.Time
	key, body string
}

func (w *wire) RoundTrip(r *http.Request) (*http.Response, error) {
	inner := r.Clone(r.Context())
	var body []byte
	if r.Body != nil {
		body = testkit.Must(io.ReadAll(r.Body))
		inner.Body = io.NopCloser(strings.NewReader(string(body)))
	}
	w.attempts = append(w.attempts, attempt{time.Now(), r.Header.Get("Idempotency-Key"), string(body)})
	answered := make(chan *http.Response, 1)
	go func() {
		recorder := httptest.NewRecorder()
		w.handler.ServeHTTP(recorder, inner)
		answered <- recorder.Result()
	}()
	select {
	case response := <-answered:
		response.Request = r
		return response, nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

func (w *wire) pause(before int) time.Duration {
	return w.attempts[before].at.Sub(w.attempts[before-1].at)
}

func (w *wire) post(ctx context.Context, transport idemclient.Transport, body string, headers ...string) testkit.Answer {
	transport.Base, w.attempts = w, nil
	return testkit.Send(&http.Client{Transport: &transport}, testkit.NewRequest(ctx, "POST", "http://api.example/pay", body, headers...))
}

// always answers as "429; Retry-After: 3" says.
func always(answer string) *wire {
	parts := strings.Split(answer, "; ")
	return &wire{handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for _, line := range parts[1:] {
			name, value, _ := strings.Cut(line, ": ")
			w.Header().Set(name, value)
		}
		w.WriteHeader(testkit.Must(strconv.Atoi(parts[0])))
	})}
}

func TestTimeoutThenInProgressEndsInTheReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int32
		engine := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{Policy: idem.Policy{Wait: idem.NoWait}}).Engine
		w := &wire{handler: testkit.Must(idemhttp.New(engine, idemhttp.Options{})).Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			runs.Add(1)
			time.Sleep(2 * time.Second)
			_, _ = io.WriteString(w, "paid")
		}))}
		transport := idemclient.Transport{AttemptTimeout: time.Second}
		w.post(t.Context(), transport, `{"amount":1}`).WantReplayOf(t, testkit.Answer{Status: 200, Body: "paid"})
		first := w.attempts[0]
		if len(w.attempts) != 3 || w.pause(2) < time.Second || runs.Load() != 1 ||
			slices.ContainsFunc(w.attempts, func(a attempt) bool { return a.key != first.key || a.body != `{"amount":1}` }) {
			t.Fatalf("%d runs after %+v", runs.Load(), w.attempts)
		}
		if w.post(t.Context(), transport, `{"amount":2}`, "Idempotency-Key: "+first.key).WantRefusal(t, 422, "key-reused", false); len(w.attempts) != 1 {
			t.Errorf("key-reused took %d attempts", len(w.attempts))
		}
		if w.post(t.Context(), transport, `{"amount":1}`); w.attempts[0].key == first.key || runs.Load() != 2 {
			t.Error("another request did not get another key")
		}
	})
}

func TestWhichAnswersAreRetried(t *testing.T) {
	for retried, answers := range map[bool][]string{
		true: {"408", "425", "429", "500", "502", "503", "504", "409; Retry-After: 1", "400; X-Should-Retry: true", "409; Stripe-Should-Retry: true", "503; Retry-After: soon"},
		false: {"200", "200; X-Should-Retry: true", "400", "401", "409", "422", "501", "500; X-Should-Retry: false", "500; Idempotent-Replayed: true",
			"429; Retry-After: 121", "429; Retry-After: 1e99"},
	} {
		for _, answer := range answers {
			synctest.Test(t, func(t *testing.T) {
				w := always(answer)
				if got := w.post(t.Context(), idemclient.Transport{MaxAttempts: 2}, "{}"); got.Err != nil || (len(w.attempts) == 2) != retried {
					t.Errorf("%s took %d attempts, with error %v", answer, len(w.attempts), got.Err)
				}
			})
		}
	}
}

func TestPausesGrowVaryAndHeedTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, firsts := always("503"), map[time.Duration]bool{}
		for range 5 {
			w.post(t.Context(), idemclient.Transport{}, "{}")
			firsts[w.pause(1)] = true
			for i := 1; i < 8; i++ {
				if limit := min(250*time.Millisecond<<(i-1), 10*time.Second); w.pause(i) < limit/2 || w.pause(i) > limit {
					t.Errorf("pause %d is %v, and its limit %v", i, w.pause(i), limit)
				}
			}
		}
		if len(w.attempts) != 8 || len(firsts) == 1 {
			t.Errorf("%d attempts, and the first pauses %v", len(w.attempts), firsts)
		}
		for _, after := range []string{time.Now().Add(41 * time.Second).UTC().Format(http.TimeFormat), "40"} {
			w = always("429; Retry-After: " + after)
			if w.post(t.Context(), idemclient.Transport{MaxAttempts: 2}, "{}"); w.pause(1) < 40*time.Second || w.pause(1) > 52*time.Second {
				t.Errorf("waited %v for %s", w.pause(1), after)
			}
		}
	})
}

func TestContextEndsTheRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, start := always("503; Retry-After: 10"), time.Now()
		short, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		if w.post(short, idemclient.Transport{}, "{}").WantFresh(t, 503); time.Since(start) > 0 {
			t.Errorf("waited %v for a retry that could not be made", time.Since(start))
		}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		err := w.post(ctx, idemclient.Transport{}, "{}").Err
		if failure, _ := errors.AsType[*idemclient.Error](err); !errors.Is(err, context.Canceled) || failure.Key != w.attempts[0].key || time.Since(start) != time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestWhatIsSentOnceAndWhatHasNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := always("503")
		client := &http.Client{Transport: &idemclient.Transport{Base: w, MaxAttempts: 2}}
		stream := testkit.Must(http.NewRequestWithContext(t.Context(), "PUT", "http://api.example", io.LimitReader(rand.Reader, 9)))
		testkit.Send(client, stream).WantFresh(t, 503)
		testkit.Send(client, testkit.NewRequest(t.Context(), "GET", "http://api.example", "")).WantFresh(t, 503)
		if a := w.attempts; len(a) != 3 || a[0].key == "" || a[1].key+a[2].key != "" || len(stream.Header) > 0 {
			t.Errorf("the attempts were %+v, and the caller's headers are %v", a, stream.Header)
		}
		if err := w.post(t.Context(), idemclient.Transport{}, "{}", "Idempotency-Key:  ").Err; err == nil || len(w.attempts) > 0 {
			t.Errorf("a blank key gave %v after %d attempts", err, len(w.attempts))
		}
	})
}

func TestFailureAfterARedirectNamesTheKeyOfWhatRan(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	w := &wire{handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			cancel()
			<-t.Context().Done()
		}
		http.Redirect(w, r, "/receipt", http.StatusSeeOther)
	})}
	err := w.post(ctx, idemclient.Transport{}, "{}").Err
	if failure, ok := errors.AsType[*idemclient.Error](err); !ok || failure.Key != w.attempts[0].key {
		t.Errorf("got %v after %+v", err, w.attempts)
	}
}

func TestBrokenConnectionsAreRetriedAndHopelessOnesAreNot(t *testing.T) {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		call := calls.Add(1)
		if w.Header().Set("Content-Length", "4"); call == 2 {
			_, _ = io.WriteString(w, "pa")
			testkit.Check(http.NewResponseController(w).Flush())
		}
		if call < 3 {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, "paid")
	}))
	defer server.Close()
	client := &http.Client{Transport: &idemclient.Transport{Backoff: time.Millisecond, AttemptTimeout: time.Minute}}
	defer client.CloseIdleConnections()
	testkit.Send(client, testkit.NewRequest(t.Context(), "POST", server.URL, "{}")).WantFresh(t, 200).WantText(t, "paid")

	untrusted := httptest.NewUnstartedServer(nil)
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	for _, url := range []string{untrusted.URL, "htp://127.0.0.1", strings.Replace(server.URL, "http", "https", 1)} {
		err := testkit.Send(client, testkit.NewRequest(t.Context(), "POST", url, "{}")).Err
		if failure, ok := errors.AsType[*idemclient.Error](err); !ok || failure.Attempts != 1 {
			t.Errorf("%s gave %v", url, err)
		}
	}
}
