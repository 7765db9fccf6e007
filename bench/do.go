//go:build unix

package main

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/idem/idem"
)

// doRows compare idem.Do with idem's own middleware, on the memory store.
func doRows() (rows []row) {
	small := standardLoad()
	small.duration = time.Second
	large := small
	large.callers, large.body = 8, largeJSON(1<<20)
	for _, r := range []struct {
		name string
		load load
	}{{"do/300B", small}, {"do/1MiB", large}} {
		rows = append(rows, row{
			name: r.name, unit: "ops/s",
			idem: func() float64 { return r.load.rate(doSide()) },
			peer: func() float64 { return r.load.rate(guardedHTTP(openStore("memory:"))) },
		})
	}
	return rows
}

func doSide() side {
	s, store := &service{}, openStore("memory:")
	engine := must(idem.New(store, idem.Options{}))
	send := func(key string, body []byte) (int, []byte) {
		call := idem.Call{Op: "pay", Key: key, Input: json.RawMessage(body)}
		return http.StatusCreated, must(idem.Do(context.Background(), engine, call, func(context.Context) (json.RawMessage, error) {
			return s.work(nil, body), nil
		}))
	}
	return side{service: s, newSender: func() sender { return send }, close: func() {
		check(engine.Shutdown(context.Background()))
		check(store.Close())
	}}
}
