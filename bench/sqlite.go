package main

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"
)

func sqliteRows() []row {
	first := standardLoad()
	first.duration = 3 * time.Second
	replay := first
	replay.keys = 1280
	alone := first
	alone.callers = 1
	var rows []row
	for _, r := range []struct {
		name   string
		target float64
		load   load
	}{{"sqlite/first", 5, first}, {"sqlite/replay", 0, replay}, {"one-caller/sqlite/first", 0.9, alone}} {
		rows = append(rows, row{
			name: r.name, unit: "ops/s", target: r.target,
			idem: func() float64 {
				return inScratch(func(dir string) float64 { return r.load.rate(guardedHTTP(openStore(sqliteIn(dir)))) })
			},
			peer: func() float64 { return inScratch(func(dir string) float64 { return r.load.rate(boltRecipe(dir)) }) },
		})
	}
	return rows
}

// inScratch gives a round a directory beside the benchmark: the system's
// temporary one may be in memory, where a sync costs nothing.
func inScratch(round func(dir string) float64) float64 {
	dir := must(os.MkdirTemp(".", "scratch-"))
	defer os.RemoveAll(dir)
	return round(dir)
}

func sqliteIn(dir string) string { return "sqlite:" + filepath.Join(dir, "idem.db") }

// boltRecipe is the usual hand-written middleware: one synced update to claim,
// and one to complete. It fingerprints nothing, and a replay is a plain read.
func boltRecipe(dir string) side {
	db := must(bbolt.Open(filepath.Join(dir, "bolt.db"), 0o600, &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType}))
	bucket, s := []byte("keys"), &service{}
	check(db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucket(bucket)
		return err
	}))
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := []byte(r.Header.Get(keyHeader))
		var stored []byte
		check(db.View(func(tx *bbolt.Tx) error {
			stored = bytes.Clone(tx.Bucket(bucket).Get(key))
			return nil
		}))
		if stored == nil {
			check(db.Update(func(tx *bbolt.Tx) error {
				if stored = bytes.Clone(tx.Bucket(bucket).Get(key)); stored != nil {
					return nil
				}
				return tx.Bucket(bucket).Put(key, []byte{0})
			}))
		}
		if stored == nil {
			response := &directWriter{header: w.Header()}
			s.ServeHTTP(response, r)
			stored = response.body
			check(db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(bucket).Put(key, stored) }))
		}
		w.WriteHeader(http.StatusCreated)
		must(w.Write(stored))
	})
	return side{service: s, newSender: httpSenders(handler), close: func() { check(db.Close()) }}
}
