//go:build unix

package main

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/bbolt"
)

func inMemory(round func(url string) float64) float64 { return round("memory:") }

// inSQLite uses a directory beside the benchmark: the system's temporary one
// may be in memory, where a sync costs nothing.
func inSQLite(round func(url string) float64) float64 {
	dir := must(os.MkdirTemp(".", "scratch-"))
	defer func() { check(os.RemoveAll(dir)) }()
	return round("sqlite:" + filepath.Join(dir, "idem.db"))
}

// boltRecipe has one synced update to claim and one to complete. A replay is a plain read.
func boltRecipe(url string) side {
	db := must(bbolt.Open(strings.TrimPrefix(url, "sqlite:"), 0o600, &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType}))
	bucket := []byte("keys")
	check(db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucket(bucket)
		return err
	}))
	return recipe{
		claim: func(_ context.Context, key string) (stored []byte) {
			find := func(tx *bbolt.Tx) error {
				stored = bytes.Clone(tx.Bucket(bucket).Get([]byte(key)))
				if stored != nil || !tx.Writable() {
					return nil
				}
				return tx.Bucket(bucket).Put([]byte(key), []byte{0})
			}
			check(db.View(find))
			if stored == nil {
				check(db.Update(find))
			}
			return stored
		},
		complete: func(_ context.Context, key string, response []byte) {
			check(db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(bucket).Put([]byte(key), response) }))
		},
		close: func() { check(db.Close()) },
	}.side()
}
