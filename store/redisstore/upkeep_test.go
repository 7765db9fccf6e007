//go:build unix

package redisstore

import (
	"log/slog"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

func TestPruningSparesAnEntryThatIsAheadOfItsClaim(t *testing.T) {
	server, err := testserver.Redis("redis-server")
	testserver.Need(t, err)
	defer server.Stop()
	ctx := t.Context()
	store := testkit.Must(Open(ctx, "redis://"+server.Address, Options{Logger: slog.New(slog.DiscardHandler)}))
	defer store.Close()
	late := idem.Claim{Lease: idem.Lease{ID: idem.ID{1}, Owner: idem.Owner{1}, For: time.Hour}}
	live, orphan := entryOf(&late.ID, &late.Owner), entryOf(&late.ID, &idem.Owner{2})
	index, pruner := &store.table.index, newUpkeep(store.table)
	defer pruner.close()
	testkit.Check(index.change(ctx, "SADD", []entry{live, orphan}))
	pruner.prune(ctx)
	if entries, _, err := index.step(ctx, 0); err != nil || len(entries) != 2 {
		t.Fatalf("after one round the index has %q, %v", entries, err)
	}
	testkit.Must(store.Claim(ctx, late))
	pruner.prune(ctx)
	if entries, _, err := index.step(ctx, 0); err != nil || len(entries) != 1 || entries[0] != live {
		t.Fatalf("after two rounds the index has %q, %v", entries, err)
	}
}
