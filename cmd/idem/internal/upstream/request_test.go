package upstream

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

func TestRequestMeansWhatNetHTTPWouldSend(t *testing.T) {
	for name, change := range map[string]func(*http.Request){
		"usual":           func(*http.Request) {},
		"no body":         func(r *http.Request) { r.Body, r.ContentLength = http.NoBody, 0 },
		"repeated header": func(r *http.Request) { r.Header["X-List"] = []string{"a", "", "b\xff"} },
		"line break":      func(r *http.Request) { r.Header.Set("X-Note", "a\r\nX-Admin: true") },
		"bad header name": func(r *http.Request) { r.Header["X-A: b"] = []string{"c"} },
		"stale framing": func(r *http.Request) {
			r.Header["Content-Length"], r.Header["Transfer-Encoding"] = []string{"1"}, []string{"chunked"}
		},
		"other host":       func(r *http.Request) { r.Host = "bücher.example" },
		"host with a zone": func(r *http.Request) { r.Host = "[fe80::1%eth0]:80" },
		"unescaped target": func(r *http.Request) { r.URL.Opaque = "/é|{}" },
		"chunked, trailers": func(r *http.Request) {
			r.TransferEncoding, r.Trailer = []string{"chunked"}, http.Header{"X-Sum": {"1"}}
		},
	} {
		request := func() *http.Request {
			r := testkit.NewRequest(t.Context(), http.MethodPost, "http://example.com/a%2Fb?x=1;y", `{"n":1}`, "User-Agent: test")
			change(r)
			return r
		}
		meaning := func(text []byte) []any {
			reader := bufio.NewReader(bytes.NewReader(text))
			r := testkit.Must(http.ReadRequest(reader))
			return []any{r.Method, r.RequestURI, r.Host, r.Header, string(testkit.Must(io.ReadAll(r.Body))), r.Trailer, reader.Buffered()}
		}
		var standard bytes.Buffer
		testkit.Check(request().Write(&standard))
		if got, want := meaning(testkit.Must(appendRequest(nil, request()))), meaning(standard.Bytes()); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestRequestWithAShortBodyIsNotEncoded(t *testing.T) {
	r := testkit.NewRequest(t.Context(), http.MethodPost, "http://example.com", "abc")
	r.Body = io.NopCloser(strings.NewReader("a"))
	if _, err := appendRequest(nil, r); err == nil {
		t.Error("no error")
	}
}
