package upstream

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

// What net/http's server lets through to the gateway, and also line breaks in a value.
var (
	servedToken = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")
	servedHost  = regexp.MustCompile(`^[\w!$%&'()*+,.:;=\[\]~-]+$`)
	servedValue = regexp.MustCompile(`^[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f]*$`)
)

func FuzzRequestMeansWhatNetHTTPWouldSend(f *testing.F) {
	f.Add("POST", "/a%2Fb?x=1;y", "example.com:80", "X-Note", " 茶 ", "{}")
	f.Add("PUT", "/é?q=a b", "[fe80::1%eth0]", "X-Note", "a\r\n\r\nGET / HTTP/1.1", "x")
	f.Add("PATCH", "//a", "h", "Transfer-Encoding", "chunked", "0\r\n\r\n")
	f.Fuzz(func(t *testing.T, method, target, host, name, value, body string) {
		address, err := url.ParseRequestURI(target)
		if err != nil || !strings.HasPrefix(target, "/") || !servedToken.MatchString(method) || !servedToken.MatchString(name) ||
			!servedHost.MatchString(host) || !servedValue.MatchString(value) {
			t.Skip()
		}
		request := func() *http.Request {
			r := &http.Request{Method: method, URL: address, Host: host, Header: http.Header{}, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body))}
			r.Header.Set(name, value)
			r.Header.Set("User-Agent", "test")
			return r
		}
		type meaning struct {
			method, target, host, content string
			header                        http.Header
		}
		read := func(text []byte, err error) (m meaning) {
			reader := bufio.NewReader(bytes.NewReader(text))
			r, readErr := http.ReadRequest(reader)
			if err != nil || readErr != nil {
				return m
			}
			// Bytes after the body would be a second request.
			return meaning{r.Method, r.RequestURI, r.Host, string(testkit.Must(io.ReadAll(r.Body))) + "|" + string(testkit.Must(io.ReadAll(reader))), r.Header}
		}
		var standard bytes.Buffer
		err = request().Write(&standard)
		if got, want := read(appendRequest(nil, request())), read(standard.Bytes(), err); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
