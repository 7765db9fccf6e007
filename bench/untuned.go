//go:build unix

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"time"
)

// sentHeaders go with every request, beside its key.
var sentHeaders = map[string]string{"Content-Type": "application/json"}

// browserHeaders are what a logged-in page sends through a load balancer.
func browserHeaders(contentType string) map[string]string {
	return map[string]string{
		"Content-Type": contentType, "Accept": "application/json, text/plain, */*", "Accept-Encoding": "gzip, deflate, br, zstd", "Accept-Language": "de-CH,de;q=0.9,en;q=0.8",
		"Authorization": "Bearer " + strings.Repeat("eyJhbGciOi", 80), "Cookie": "session=" + strings.Repeat("s", 64) + "; consent=all; _ga=GA1.2.1234567890.1700000000",
		"User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
		"Origin":     "https://shop.example", "Referer": "https://shop.example/checkout", "Sec-Fetch-Mode": "cors", "Sec-Fetch-Site": "same-origin",
		"X-Forwarded-For": "203.0.113.7", "X-Request-Id": placeholder,
	}
}

func untunedText() string {
	return []string{"Grüner Tee, 250 g", "鉄瓶 (中)", "Чайник «Утро»", "Gift wrap & card", "50% off"}[rand.IntN(5)]
}

// Each body has the key where the service looks for it.

func indentedJSON(size int) []byte {
	var lines []map[string]json.RawMessage
	for len(lines) < max(2, size/150) {
		lines = append(lines, map[string]json.RawMessage{
			"description": must(json.Marshal(untunedText())), "unit_amount": fmt.Append(nil, rand.Float64()*100), "metadata": []byte(`{"note":null,"tags":[]}`),
		})
	}
	return fmt.Appendf(nil, `{"id":"%s", "lines": %s}`, placeholder, must(json.MarshalIndent(lines, "", "  ")))
}

func nestedForm(size int) []byte {
	body := []byte("number=" + placeholder)
	for i := 0; len(body) < size; i++ {
		body = fmt.Appendf(body, "&%s=%s", url.QueryEscape(fmt.Sprintf("lines[%d][name]", i)), url.QueryEscape(untunedText()))
	}
	return body
}

func formWithFile(size int) []byte {
	body := []byte("number " + placeholder)
	for i := range max(1, size/1000) {
		body = fmt.Appendf(body, "\r\n--b\r\nContent-Disposition: form-data; name=\"field%d\"\r\n\r\n%s", i, untunedText())
	}
	body = append(body, "\r\n--b\r\nContent-Disposition: form-data; name=\"scan\"; filename=\"a.pdf\"\r\nContent-Type: application/pdf\r\n\r\n"...)
	return append(append(body, bytes.Repeat([]byte("%PDF\n\xff"), max(size-len(body), 100)/6)...), "\r\n--b--\r\n"...)
}

// untunedRows send what no other row does, at the usual size and at ten times that.
func untunedRows() (rows []row) {
	for _, shape := range []struct {
		name, contentType string
		body              func(size int) []byte
	}{
		{"json", "application/json;charset=UTF-8", indentedJSON},
		{"form", "application/x-www-form-urlencoded; charset=UTF-8", nestedForm},
		{"multipart", "multipart/form-data; boundary=b", formWithFile},
	} {
		for _, size := range []int{300, 3000} {
			l, name := standardLoad(), fmt.Sprintf("/%s-%dB", shape.name, size)
			l.body, l.duration = shape.body(size), 400*time.Millisecond
			throughGateway := l
			throughGateway.duration = time.Second
			for _, r := range []row{
				adapterOnly("untuned/nethttp"+name, l, inNetHTTP), adapterOnly("untuned/gin"+name, l, inGin),
				adapterOnly("untuned/echo"+name, l, inEcho), adapterOnly("untuned/fiber"+name, l, inFiber),
				gatewayRow("untuned/gateway"+name, 0, throughGateway, inMemory, keyHeader, "plain-proxy"),
			} {
				r.idem, r.peer = withHeaders(browserHeaders(shape.contentType), r.idem), withHeaders(browserHeaders(shape.contentType), r.peer)
				rows = append(rows, r)
			}
		}
	}
	return rows
}

func withHeaders(headers map[string]string, round func() float64) func() float64 {
	return func() float64 {
		usual := sentHeaders
		defer func() { sentHeaders = usual }()
		sentHeaders = headers
		return round()
	}
}

// adapterOnly sets the time that an adapter adds against what it adds for the standard request.
func adapterOnly(name string, l load, in framework) row {
	usual := l
	usual.body = standardRequest
	return row{name: name, unit: "ns/op", lowerWins: true, idem: func() float64 { return in.overhead(l) }, peer: func() float64 {
		return withHeaders(map[string]string{"Content-Type": "application/json"}, func() float64 { return in.overhead(usual) })()
	}}
}
