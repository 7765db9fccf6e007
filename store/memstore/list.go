package memstore

import (
	"bytes"
	"context"
	"encoding/hex"
	"maps"
	"slices"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

// List implements [idem.Store]. It goes shard by shard, and by id within each.
func (s *Store) List(_ context.Context, query idem.Query) (idem.Page, error) {
	after, err := hex.DecodeString(query.After)
	if err != nil || len(after) != 0 && len(after) != len(idem.ID{}) {
		return idem.Page{}, storekit.BadCursor(query)
	}
	if err := storekit.CheckQuery(query); err != nil {
		return idem.Page{}, err
	}
	first := 0
	if len(after) > 0 {
		first = int(s.hash(idem.ID(after)) % uint64(len(s.shards)))
	}
	var page idem.Page
	for i := first; i < len(s.shards); i, after = i+1, nil {
		for _, id := range s.shards[i].sortedIDs(query.Unfinished, after) {
			sh, hash, now := s.lock(id)
			var e entry
			sh.find(&id, hash, now, &e)
			sh.mu.Unlock()
			if e.state == idem.Absent || query.Unfinished && e.state == idem.Done {
				continue
			}
			var record idem.Record
			e.result = nil
			s.export(&record, &id, &e, now)
			page.Records = append(page.Records, record)
			if len(page.Records) == query.Limit {
				page.Next = id.String()
				return page, nil
			}
		}
	}
	return page, nil
}

func (sh *shard) sortedIDs(unfinished bool, after []byte) []idem.ID {
	sh.mu.Lock()
	ids := slices.Collect(maps.Keys(sh.open))
	if !unfinished {
		ids = slices.AppendSeq(ids, sh.done.ids())
	}
	sh.mu.Unlock()
	ids = slices.DeleteFunc(ids, func(id idem.ID) bool { return bytes.Compare(id[:], after) <= 0 })
	slices.SortFunc(ids, func(a, b idem.ID) int { return bytes.Compare(a[:], b[:]) })
	return slices.Compact(ids)
}
