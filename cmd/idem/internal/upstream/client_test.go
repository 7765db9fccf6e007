package upstream

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

func TestRequestWithAShortBodyIsNotSent(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the request arrived") }))
	defer server.Close()
	client := New(testkit.Must(url.Parse(server.URL)), nil)
	defer client.Close()
	r := testkit.NewRequest(t.Context(), http.MethodPost, server.URL, "abc")
	r.Body = io.NopCloser(strings.NewReader("a"))
	if _, err := client.RoundTrip(r); !errors.Is(err, ErrNotSent) {
		t.Errorf("got %v", err)
	}
}
