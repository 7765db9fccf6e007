package idemhttp

import (
	"bytes"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/idem/idem/idemhttp/adapter"
)

// A cookie that the application sees and idem does not would make its caller anonymous.
func FuzzCookieSource(f *testing.F) {
	f.Add(`a=1; sid="x y";sid=2=3;  b; c=茶`)
	f.Fuzz(func(t *testing.T, line string) {
		for _, cookie := range (&http.Request{Header: http.Header{"Cookie": {line}}}).Cookies() {
			want := strings.TrimSpace(cookie.Value)
			if cookie.Quoted {
				want = `"` + cookie.Value + `"`
			}
			if got := cookieValues([]string{line}, cookie.Name); !slices.Contains(got, want) {
				t.Fatalf("%s is %q, want %q among them", cookie.Name, got, want)
			}
		}
	})
}

// headerOf takes lines of name:value.
func headerOf(text string) http.Header {
	header := http.Header{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(line, ":")
		header["X-"+name] = append(header["X-"+name], value)
	}
	return header
}

func sameHeader(a, b http.Header) bool {
	maps.DeleteFunc(a, func(_ string, values []string) bool { return len(values) == 0 })
	return maps.EqualFunc(a, b, slices.Equal)
}

func FuzzStoredResponseRoundTrip(f *testing.F) {
	f.Add(uint16(1), "A:1\nB:1\nC:1\n", "A:1\nA:2\nB:名\n", []byte("body"), "Sum:\xff")
	f.Fuzz(func(t *testing.T, code uint16, outer, headers string, body []byte, trailers string) {
		var guard Guard
		status := 200 + int(code)%800
		result := guard.appendHead(nil, status, snapshot(nil, headerOf(headers)), snapshot(nil, headerOf(outer)))
		result = guard.appendTrailers(append(result, body...), snapshot(nil, headerOf(trailers)))
		var stored storedResponse
		if !stored.decode(result) || stored.status != status || !bytes.Equal(stored.body, body) {
			t.Fatalf("got %+v", stored)
		}
		header, trailer := headerOf(outer), http.Header{}
		applyFields(header, stored.headers, make([]string, 0, 2))
		applyFields(trailer, stored.trailers, nil)
		if !sameHeader(header, headerOf(headers)) || !sameHeader(trailer, headerOf(trailers)) {
			t.Fatalf("got %q and %q", header, trailer)
		}
	})
}

func FuzzDamagedResponse(f *testing.F) {
	f.Add(append(new(Guard).appendHead(nil, 201, []adapter.Field{{Name: "A", Values: []string{"1", "2"}}}, nil), "body"...))
	f.Add([]byte{resultNotStored, 0, 201})
	f.Add(append([]byte("\x12\x00\xc9\x00\x00\x00\x0e\x00\x00\x00\x00\x0aSet-Cookie\x02\x01a"), make([]byte, cookieMarkSize)...))
	f.Fuzz(func(t *testing.T, result []byte) {
		var stored storedResponse
		if !stored.decode(result) || stored.notStored {
			return
		}
		if stored.status < 200 || stored.status > 999 || !bytes.Equal(slices.Concat(stored.headers, stored.body, stored.trailers, stored.cookieMark), result[headSize:]) {
			t.Fatalf("got %+v", stored)
		}
		header := http.Header{}
		applyFields(header, withoutCookies(stored.headers), nil)
		if len(header["Set-Cookie"]) > 0 {
			t.Fatalf("%q still sets a cookie", header)
		}
		applyFields(header, stored.headers, nil)
		for name, values := range header {
			for _, text := range append(values, name) {
				if len(values) > len(stored.headers) || !bytes.Contains(stored.headers, []byte(text)) {
					t.Fatalf("%q is not from the stored headers", header)
				}
			}
		}
	})
}
