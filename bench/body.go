//go:build unix

package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"time"

	"github.com/idem/idem/internal/fingerprint"
)

// In these rows, and in those on growth, the peer is a fixed bound.
func bound(value float64) func() float64 { return func() float64 { return value } }

func bodyRows() []row {
	var rows []row
	for _, shape := range []struct {
		name string
		body func() []byte
	}{
		{"300B", func() []byte { return standardRequest }},
		{"1MiB", func() []byte { return largeJSON(1 << 20) }},
		{"64MiB", func() []byte { return largeJSON(64 << 20) }},
		{"numbers", func() []byte { return repeatJSON("[", "]", func() string { return fmt.Sprint(rand.IntN(100_000)) }) }},
		{"wide-object", func() []byte {
			return repeatJSON("{", "}", func() string { return fmt.Sprintf(`"user_%x":{"score":%d}`, rand.Uint64(), rand.IntN(1000)) })
		}},
		{"escaped-text", func() []byte {
			return repeatJSON("[", "]", func() string { return `{"note":"\u6ce8\u6587 \"A\"\nregalo per Zoë","名前":"山田"}` })
		}},
		{"deep", func() []byte {
			return repeatJSON("[", "]", func() string { return strings.Repeat(`{"z":1,"a":`, 500) + "0" + strings.Repeat("}", 500) })
		}},
	} {
		rows = append(rows, row{name: "fingerprint/" + shape.name, unit: "MB/s", target: 1, peer: bound(200),
			idem: func() float64 { return fingerprintSpeed(shape.body()) }})
	}
	return append(rows, row{name: "heap/64MiB-request", unit: "MiB", lowerWins: true, target: 1, idem: allocatedByLargeRequest, peer: bound(8)})
}

func largeJSON(size int) []byte {
	body := []byte(`{"id":"` + placeholder + `","lines":[`)
	for len(body) < size-200 {
		body = fmt.Appendf(body, `{"sku":"sku-%08x","quantity":%d,"price":%d.%02d,"gift":false,"tags":["new","tea"]},`,
			rand.Uint32(), rand.IntN(10), rand.IntN(500), rand.IntN(100))
	}
	return append(bytes.TrimSuffix(body, []byte(",")), "]}"...)
}

func repeatJSON(open, end string, item func() string) []byte {
	body := []byte(open + item())
	for len(body) < 1<<20 {
		body = append(append(body, ','), item()...)
	}
	return append(body, end...)
}

// fingerprintSpeed is that of one core.
func fingerprintSpeed(body []byte) float64 {
	f := fingerprint.New(fingerprint.Rules{})
	request := &fingerprint.Request{Method: "POST", Host: "example.com", Path: "/payments", ContentType: "application/json"}
	request.Body.Bytes = append([]byte(" "), body...)
	spaced := must(f.Sum(request))
	request.Body.Bytes = body
	start, size := time.Now(), 0
	for time.Since(start) < 300*time.Millisecond {
		for range 1 + (1<<20)/len(body) {
			size += len(body)
			if must(f.Sum(request)) != spaced {
				panic("the body was compared as bytes")
			}
		}
	}
	return float64(size) / 1e6 / time.Since(start).Seconds()
}

// allocatedByLargeRequest counts all that is allocated, which the heap's growth cannot exceed.
func allocatedByLargeRequest() float64 {
	s, body := guardedHTTP(openStore("memory:")), largeJSON(64<<20)
	defer s.close()
	c := caller{send: s.newSender(), body: body}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c.request(0)
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc-before.TotalAlloc) / (1 << 20)
}
