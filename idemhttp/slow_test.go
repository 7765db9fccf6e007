package idemhttp_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

// stuckClient neither sends nor reads, until a deadline is set that has passed.
type stuckClient struct {
	*httptest.ResponseRecorder
	cutOff chan struct{}
	cut    func()
}

func newStuckClient() *stuckClient {
	cutOff := make(chan struct{})
	return &stuckClient{httptest.NewRecorder(), cutOff, sync.OnceFunc(func() { close(cutOff) })}
}

func (c *stuckClient) Write([]byte) (int, error) {
	<-c.cutOff
	return 0, os.ErrDeadlineExceeded
}

func (c *stuckClient) Read([]byte) (int, error) { return c.Write(nil) }

func (c *stuckClient) SetReadDeadline(at time.Time) error { return c.SetWriteDeadline(at) }

func (c *stuckClient) SetWriteDeadline(at time.Time) error {
	if !at.IsZero() && !at.After(time.Now()) {
		c.cut()
	}
	return nil
}

func (c *stuckClient) wasCutOff() bool {
	select {
	case <-c.cutOff:
		return true
	default:
		return false
	}
}

// echoes sends a body back in short writes, with a trailer.
func echoes(w http.ResponseWriter, r *http.Request) {
	testkit.Must(io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r.Body}, make([]byte, 5000)))
	w.Header().Set(http.TrailerPrefix+"Checked", "yes")
}

func TestStalledClientsGoToDiskAndThenTheSlowestIsCutOff(t *testing.T) {
	const size = 600 << 10
	body := pattern(size)
	for name, prepare := range map[string]func(*service, *stuckClient, string) *http.Request{
		"first response": func(s *service, _ *stuckClient, key string) *http.Request {
			return s.request("POST", "/export", "", withKeys(key)...)
		},
		"replay": func(s *service, _ *stuckClient, key string) *http.Request {
			s.send("POST", "/export", "", withKeys(key)...).WantFresh(s, 201)
			return s.request("POST", "/export", "", withKeys(key)...)
		},
		"upload": func(s *service, client *stuckClient, key string) *http.Request {
			r := s.request("POST", "/echo", body+"!", withKeys(key)...)
			r.Body = io.NopCloser(io.MultiReader(strings.NewReader(body), client))
			return r
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// One body fits in memory, and three on disk.
				s := newService(t, idemhttp.Options{Buffers: idemhttp.Buffers{MaxMemoryBytes: size + 1000, MaxSpoolBytes: 3*size + 1000}}, func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Path == "/export" {
						sendsBody(size, true)(w, r)
					} else {
						echoes(w, r)
					}
				})
				var clients []*stuckClient
				var served sync.WaitGroup
				for _, key := range []string{"a", "b", "c", "d"} {
					client := newStuckClient()
					request := prepare(s, client, key)
					clients = append(clients, client)
					served.Go(func() { s.handler.ServeHTTP(client, request) })
					time.Sleep(time.Millisecond)
				}
				defer served.Wait()
				for _, client := range clients {
					defer client.cut()
				}

				since := time.Now()
				s.send("POST", "/echo", "small", theKey).WantFresh(t, 200)
				if time.Since(since) > 0 || s.Logs.Has("cut off") {
					t.Errorf("a small request waited for %v, and the log is %s", time.Since(since), s.Logs)
				}
				first := s.send("POST", "/echo", body, withKeys("large")...).WantFresh(t, 200)
				retry := s.send("POST", "/echo", body, withKeys("large")...).WantReplayOf(t, first)
				if first.Body != body || retry.Trailer.Get("Checked") != "yes" {
					t.Errorf("the response has %d bytes, and its replay the trailers %v", len(first.Body), retry.Trailer)
				}
				if clients[0].wasCutOff() || !clients[1].wasCutOff() || !s.Logs.Has("a slow client was cut off") || s.Logs.Has("overloaded") {
					t.Errorf("want the slowest client on disk cut off, and not the one in memory. The log is %s", s.Logs)
				}
			})
		})
	}
}

func TestBodyOnDiskIsTheSameRequestAndIsJudgedWhole(t *testing.T) {
	text := strings.Repeat("x", 100<<10)
	for contentType, body := range map[string]string{
		"application/json":                  `{"b":"` + text + `","a":1}`,
		"application/x-www-form-urlencoded": "b=" + text + "&a=1",
		"multipart/form-data; boundary=B":   "--B\r\nContent-Disposition: form-data; name=b\r\n\r\n" + text + "\r\n--B--\r\n",
		"text/plain":                        text,
	} {
		var judged string
		s := newService(t, idemhttp.Options{Buffers: idemhttp.Buffers{MaxMemoryBytes: 1}, Outcome: func(response idemhttp.Response) idemhttp.Outcome {
			judged = string(response.Body)
			return idemhttp.ByStatus
		}}, echoes)
		first := s.send("POST", "/pay", body, theKey, "Content-Type: "+contentType).WantFresh(t, 200)
		if judged != body {
			t.Errorf("the outcome function saw %d of %d bytes", len(judged), len(body))
		}
		s.handler = testkit.Must(idemhttp.New(s.Engine, idemhttp.Options{})).Wrap(http.NotFoundHandler())
		s.send("POST", "/pay", body, theKey, "Content-Type: "+contentType).WantReplayOf(t, first)
	}
}

func TestResponseIsStoredWithoutADisk(t *testing.T) {
	dir := t.TempDir()
	s := newService(t, idemhttp.Options{Buffers: idemhttp.Buffers{MaxMemoryBytes: 200 << 10, SpoolDir: dir}}, sendsBody(300<<10, false))
	testkit.Check(os.Remove(dir))
	first := s.post().WantFresh(t, 201)
	s.post().WantRefusal(t, 503, "overloaded", true)
	testkit.Check(os.Mkdir(dir, 0o700))
	s.post().WantReplayOf(t, first)
}

// copyingStore returns each result as a copy, as a store on a server does, and knows whether the latest is still in memory.
type copyingStore struct {
	idem.Store
	latest weak.Pointer[byte]
}

func (s *copyingStore) Get(ctx context.Context, id idem.ID) (idem.Record, error) {
	record, err := s.Store.Get(ctx, id)
	if len(record.Result) > 0 {
		record.Result = bytes.Clone(record.Result)
		s.latest = weak.Make(&record.Result[0])
	}
	return record, err
}

func TestReplayFromDiskKeepsNothingOfTheResultInMemory(t *testing.T) {
	store := &copyingStore{Store: testkit.MemoryStore(t)}
	s := &service{T: t, Instance: testkit.NewInstance(t, store, idem.Options{})}
	s.Observe(idem.Observer{})
	options := idemhttp.Options{StoreCookies: true, Buffers: idemhttp.Buffers{MaxMemoryBytes: 1}}
	s.handler = testkit.Must(idemhttp.New(s.Engine, options)).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "seen=1")
		sendsBody(100<<10, true)(w, r)
	}))
	s.post().WantFresh(t, 201)
	client := httptest.NewRecorder()
	s.handler.ServeHTTP(stalled{client, func() {
		if runtime.GC(); store.latest == (weak.Pointer[byte]{}) || store.latest.Value() != nil {
			t.Error("the result was not read, or is still in memory")
		}
	}}, s.request("POST", "/pay", `{"amount":1}`, theKey))
	if client.Body.String() != pattern(100<<10) || client.Header().Get("Set-Cookie") != "seen=1" {
		t.Errorf("the replay has %d bytes and the headers %v", client.Body.Len(), client.Header())
	}
}
