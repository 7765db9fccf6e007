//go:build unix

package main

import (
	"context"
	"net/http"
	"time"
)

// recipe is the usual hand-written middleware: claim the key, run, store the
// response. It fingerprints nothing, binds no caller, and expires nothing.
type recipe struct {
	// claim returns the stored response, or nil if the key is new.
	claim    func(ctx context.Context, key string) []byte
	complete func(ctx context.Context, key string, response []byte)
	close    func()
}

func (r recipe) side() side {
	s := &service{}
	handler := http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		key := request.Header.Get(keyHeader)
		stored := r.claim(request.Context(), key)
		if stored == nil {
			response := &directWriter{header: w.Header()}
			s.ServeHTTP(response, request)
			stored = response.body
			r.complete(request.Context(), key, stored)
		}
		w.WriteHeader(http.StatusCreated)
		must(w.Write(stored))
	})
	return side{service: s, newSender: httpSenders(handler), close: r.close}
}

// place gives a round an empty store at a URL, and clears it away afterwards.
type place func(round func(url string) float64) float64

// storeRows compares idem with a peer on one kind of store. A target of zero only informs.
func storeRows(name string, in place, peer func(url string) side, firstTarget, replayTarget float64) (rows []row) {
	first := standardLoad()
	first.duration = 3 * time.Second
	replay := first
	replay.keys = 1280
	for _, r := range []struct {
		kind   string
		load   load
		target float64
	}{{"/first", first, firstTarget}, {"/replay", replay, replayTarget}} {
		compare := func(name string, l load, target float64) row {
			return row{
				name: name, unit: "ops/s", target: target,
				idem: func() float64 { return in(func(url string) float64 { return l.rate(guardedHTTP(openStore(url))) }) },
				peer: func() float64 { return in(func(url string) float64 { return l.rate(peer(url)) }) },
			}
		}
		rows = append(rows, compare(name+r.kind, r.load, r.target))
		if r.target > 0 {
			r.load.callers, r.load.keys, r.load.duration = 1, r.load.keys/10, 1500*time.Millisecond
			rows = append(rows, compare("one-caller/"+name+r.kind, r.load, 0.9))
		}
	}
	return rows
}
