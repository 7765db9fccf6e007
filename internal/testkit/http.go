package testkit

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
)

// Client opens a connection for each request, so that it never retries on its
// own. It neither unpacks bodies nor follows redirects.
func Client() *http.Client {
	return &http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// NewRequest takes headers as "Name: value". The body is JSON unless they say otherwise.
func NewRequest(ctx context.Context, method, url, body string, headers ...string) *http.Request {
	r := Must(http.NewRequestWithContext(ctx, method, url, strings.NewReader(body)))
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ":")
		value = strings.TrimPrefix(value, " ")
		if name == "Host" {
			r.Host = value
		} else {
			r.Header.Add(name, value)
		}
	}
	if r.Header["Content-Type"] == nil {
		r.Header.Set("Content-Type", "application/json")
	}
	return r
}

// Answer is a response that has been read to its end, or to Err.
type Answer struct {
	Status          int
	Header, Trailer http.Header
	Body            string
	Err             error
}

// Send makes one request.
func Send(client *http.Client, r *http.Request) Answer {
	response, err := client.Do(r)
	if err != nil {
		return Answer{Err: err}
	}
	return Read(response)
}

// Read reads and closes a response.
func Read(response *http.Response) Answer {
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Answer{response.StatusCode, response.Header, response.Trailer, string(body), err}
}

// Post sends a POST with a key.
func Post(t testing.TB, url, key, body string, headers ...string) Answer {
	t.Helper()
	return Send(Client(), NewRequest(t.Context(), http.MethodPost, url, body, append(headers, "Idempotency-Key: "+key)...))
}

// Replayed reports whether the answer came from the store.
func (a Answer) Replayed() bool { return a.Header.Get("Idempotent-Replayed") == "true" }

// Code returns the code of a refusal, or "".
func (a Answer) Code() string { return a.Header.Get("Idempotency-Error") }

func (a Answer) fail(t testing.TB, want string) {
	t.Helper()
	t.Fatalf("want %s, got %d %v %.300q, error %v", want, a.Status, a.Header, a.Body, a.Err)
}

// WantFresh expects the application's own, first-hand answer.
func (a Answer) WantFresh(t testing.TB, status int) Answer {
	t.Helper()
	if a.Err != nil || a.Status != status || a.Replayed() || a.Code() != "" {
		a.fail(t, "a fresh "+http.StatusText(status))
	}
	return a
}

// WantReplayOf expects the status and body of an earlier answer, marked as a replay.
func (a Answer) WantReplayOf(t testing.TB, first Answer) Answer {
	t.Helper()
	if a.Err != nil || a.Status != first.Status || a.Body != first.Body || !a.Replayed() {
		a.fail(t, "a replay")
	}
	return a
}

// WantRefusal expects a whole and consistent problem document.
func (a Answer) WantRefusal(t testing.TB, status int, code string, retry bool) Answer {
	t.Helper()
	var problem struct {
		Status                           int
		Type, Title, Code, Detail, Error string
	}
	shouldRetry := map[bool]string{true: "true", false: "false"}[retry]
	if a.Err != nil || a.Status != status || a.Code() != code || a.Replayed() || a.Header.Get("X-Should-Retry") != shouldRetry ||
		a.Header.Get("Content-Type") != "application/problem+json" || json.Unmarshal([]byte(a.Body), &problem) != nil ||
		problem.Status != status || problem.Code != code || problem.Error != code || problem.Type == "" || problem.Title == "" || problem.Detail == "" {
		a.fail(t, code+" with "+http.StatusText(status)+" and retry "+shouldRetry)
	}
	return a
}

// WantHeader expects exactly these values, which may be none.
func (a Answer) WantHeader(t testing.TB, name string, values ...string) Answer {
	t.Helper()
	if got := a.Header.Values(name); len(got) != len(values) || strings.Join(got, "\n") != strings.Join(values, "\n") {
		a.fail(t, name+": "+strings.Join(values, " and "))
	}
	return a
}

// WantText expects the body to hold text.
func (a Answer) WantText(t testing.TB, text string) Answer {
	t.Helper()
	if !strings.Contains(a.Body, text) {
		a.fail(t, "a body with "+text)
	}
	return a
}
