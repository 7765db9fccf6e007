//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/internal/storeurl"
	"github.com/idem/idem/store/cryptstore"
)

var encryptionKey = strings.Repeat("A", 43) + "="

// featureRows have idem on both sides, with a feature and without it.
func featureRows() []row {
	l := standardLoad()
	l.duration = 2 * time.Second
	gateway := func(variables ...string) float64 {
		return l.rate(proxied(keyHeader, "idem-gateway", append([]string{"memory:"}, variables...)...))
	}
	plain := func() float64 { return gateway() }
	rows := []row{
		{name: "feature/metrics", unit: "ops/s", target: 0.95, rounds: 11, idem: plain, peer: func() float64 { return gateway("IDEM_ADMIN_LISTEN=off") }},
		{name: "feature/encryption/gateway", unit: "ops/s", rounds: 5, peer: plain, idem: func() float64 { return gateway("IDEM_ENCRYPTION_KEYS=" + encryptionKey) }},
		{name: "feature/traces", unit: "ops/s", peer: plain, idem: func() float64 {
			collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { must(io.Copy(io.Discard, r.Body)) }))
			defer collector.Close()
			return gateway("IDEM_TRACES_URL=" + collector.URL)
		}},
	}
	for i, in := range []place{inMemory, inRedis} {
		rows = append(rows, row{name: "feature/encryption/" + []string{"memory", "redis"}[i], unit: "ops/s",
			idem: func() float64 {
				return in(func(url string) float64 { return l.rate(guardedHTTP(encrypted(openStore(url)))) })
			},
			peer: func() float64 { return in(func(url string) float64 { return l.rate(guardedHTTP(openStore(url))) }) },
		})
	}
	return append(rows, row{name: "feature/encryption/1MiB-result", unit: "ops/s",
		idem: func() float64 { return largeResults(encrypted(openStore(roomyMemory))) }, peer: func() float64 { return largeResults(openStore(roomyMemory)) }})
}

func encrypted(store storeurl.Store) storeurl.Store {
	return struct {
		idem.Store
		storeurl.Locks
	}{must(cryptstore.New(store, encryptionKey)), store}
}

// largeResults stores results and replays each once.
func largeResults(store storeurl.Store) float64 {
	const count = 300
	ctx, engine, result, start := context.Background(), must(idem.New(store, idem.Options{})), largeJSON(1<<20), time.Now()
	for i := range 2 * count {
		run, record, err := engine.Begin(ctx, &idem.Request{Key: fmt.Sprint(i / 2)})
		check(err)
		if i%2 == 0 {
			check(run.Complete(result))
		} else if len(record.Result) != len(result) {
			panic("the result was not replayed")
		}
	}
	rate := count / time.Since(start).Seconds()
	check(errors.Join(engine.Shutdown(ctx), store.Close()))
	return rate
}

// listingRows go through the admin API, on a store with a million finished records and 200 unknown ones.
func listingRows() (rows []row) {
	for _, store := range []struct {
		name string
		in   place
	}{
		{"memory", func(round func(string) float64) float64 { return round(roomyMemory) }},
		{"sqlite", inSQLite}, {"redis", inRedis}, {"postgres", inPostgres}, {"mysql", inOracleMySQL},
	} {
		times := sync.OnceValues(func() (unknown, search float64) {
			store.in(func(url string) float64 {
				unknown, search = listingTimes(openStore(url))
				return 0
			})
			return unknown, search
		})
		rows = append(rows,
			row{name: "listing/" + store.name + "/unknown", unit: "ms", lowerWins: true, target: 1, peer: bound(1000), idem: func() float64 { took, _ := times(); return took }},
			row{name: "listing/" + store.name + "/by-key", unit: "ms", lowerWins: true, peer: bound(60_000), idem: func() float64 { _, took := times(); return took }},
		)
	}
	return rows
}

func listingTimes(store storeurl.Store) (unknown, search float64) {
	const unknownRecords = 200
	fill(store, 1_000_000)
	ctx, engine := context.Background(), must(idem.New(store, idem.Options{Logger: slog.New(slog.DiscardHandler)}))
	defer func() { check(errors.Join(engine.Shutdown(ctx), store.Close())) }()
	for i := range unknownRecords {
		_, _ = idem.Do(ctx, engine, idem.Call{Op: "pay", Key: fmt.Sprint(i)}, func(context.Context) (int, error) { return 0, idem.Uncertain(io.EOF) })
	}
	api := must(idemadmin.New(engine, idemadmin.Options{Token: "t"}))
	list := func(filter string, want int) float64 {
		start := time.Now()
		for after, first := "", true; first || after != ""; first = false {
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/api/records?limit=1000&"+filter+"&after="+url.QueryEscape(after), nil)
			r.Header.Set("Authorization", "Bearer t")
			api.ServeHTTP(w, r)
			var page idemadmin.Page
			check(json.Unmarshal(w.Body.Bytes(), &page))
			want, after = want-len(page.Records), page.Next
		}
		if want != 0 {
			panic(fmt.Sprintf("the listing for %s lacks %d records", filter, want))
		}
		return float64(time.Since(start)) / float64(time.Millisecond)
	}
	return median([]float64{list("state=unknown", unknownRecords), list("state=unknown", unknownRecords), list("state=unknown", unknownRecords)}), list("key=7", 1)
}
