//go:build unix

package stores_test

import (
	"os"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

// The tables and values here are those of format 1, and never change: each must open in every later release.
func TestFormat1StillOpens(t *testing.T) {
	const year2200 = 7258118400000
	onEach(t, singleBackends, func(t *testing.T, db database) {
		id, owner := idem.ID([]byte(strings.Repeat("i", 32))), strings.Repeat("o", 16)
		if db.exec == nil {
			times := "\x00\x00\x00\x00\x03\xe8" + "\x00\x00\x00\x00\x07\xd0" + "\x06\x99\xe9\x91\xa8\x00" + "\x00\x00\x00\x00\x00\x00"
			testkit.Must(db.server.Command(t.Context(), "SET", "idem:"+strings.Repeat("aWlp", 10)+"aWk", "\x01\x02"+owner+"\x00\x00\x00\x01"+times+"\x00\x04metaresult"))
		} else {
			testkit.Check(db.exec(string(testkit.Must(os.ReadFile(db.either("testdata/postgres1.sql", "testdata/mysql1.sql"))))))
			testkit.Check(db.exec("INSERT INTO idem_records (id, state, owner, version, claimed_at, lease_until, expires_at, meta, result) " +
				"VALUES ('" + string(id[:]) + "', 2, '" + owner + "', 1, 1000, 2000, 7258118400000, 'meta', 'result')"))
		}
		claim := newClaim("")
		claim.ID = id
		got := testkit.Must(open(t, db.url).Claim(t.Context(), claim))
		if got.State != idem.Done || string(got.Owner[:]) != owner || string(got.Meta) != "meta" || string(got.Result) != "result" ||
			got.ClaimedAt.UnixMilli() != 1000 || got.LeaseUntil.UnixMilli() != 2000 || got.ExpiresAt.UnixMilli() != year2200 {
			t.Fatalf("got %+v", got)
		}
	})
}
