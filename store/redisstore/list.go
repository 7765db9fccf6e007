package redisstore

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/redis/rueidis"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

// cursor is the position of a listing. Redis decides how many keys a SCAN returns, so the cursor
// also carries the keys that did not fit on the last page.
type cursor struct {
	Indexed bool   // it goes through the index, and not through all keys
	Node    string // being scanned, or the last one that was
	Scan    uint64
	Pending []string
}

const scanStep = 1000

func (t *table) List(ctx context.Context, query idem.Query) (page idem.Page, err error) {
	var at cursor
	t.upkeep.start()
	if query.After == "" && query.Unfinished {
		at.Indexed, err = t.client.Do(ctx, t.client.B().Exists().Key(wholeKey).Build()).AsBool()
		if err != nil {
			return page, fail(err)
		}
	} else if query.After != "" && json.Unmarshal([]byte(query.After), &at) != nil {
		return page, storekit.BadCursor(query)
	}
	for len(at.Pending) == 0 {
		var more bool
		at.Pending, more, err = t.nextKeys(ctx, &at, query)
		if err != nil || !more {
			return page, fail(err)
		}
	}
	keys := at.Pending[:min(len(at.Pending), query.Limit)]
	at.Pending = at.Pending[len(keys):]
	page.Records, err = t.readEach(ctx, keys)
	if err != nil {
		return idem.Page{}, err
	}
	page.Records = slices.DeleteFunc(page.Records, func(record idem.Record) bool {
		return record.State == idem.Absent || query.Unfinished && record.State == idem.Done
	})
	next, err := json.Marshal(at)
	page.Next = string(next)
	return page, err
}

// readers is how many records a listing reads at once. That is enough to fill batches, and few enough to bound its memory.
const readers = 32

func (t *table) readEach(ctx context.Context, keys []string) ([]idem.Record, error) {
	records := make([]idem.Record, len(keys))
	var group errgroup.Group
	for first := range min(readers, len(keys)) {
		group.Go(func() error {
			for i := first; i < len(keys); i += readers {
				id, _ := idOf(keys[i])
				row, err := t.Read(ctx, id)
				if err != nil {
					return err
				}
				row.Meta, row.Result = bytes.Clone(row.Meta), nil // or it would pin the result
				records[i] = row.Live()
			}
			return nil
		})
	}
	return records, group.Wait()
}

// nextKeys takes one step, and reports false once none is left.
func (t *table) nextKeys(ctx context.Context, at *cursor, query idem.Query) (keys []string, more bool, err error) {
	switch {
	case !query.Unfinished:
		return t.scan(ctx, at, query.Limit)
	case at.Indexed && at.Node != "" && at.Scan == 0:
		return nil, false, nil
	case at.Indexed:
		at.Node = indexKey
		keys, _, at.Scan, err = t.index.sift(ctx, at.Scan)
		return keys, true, err
	}
	keys, more, err = t.scan(ctx, at, scanStep)
	if err != nil {
		return nil, false, err
	}
	holders, err := t.index.holders(ctx, keys)
	keys = keys[:0]
	for _, holder := range holders {
		if holder != "" {
			keys = append(keys, holder.key())
		}
	}
	return keys, more, err
}

// scan takes one step through all records, and reports false once every node has been scanned.
func (t *table) scan(ctx context.Context, at *cursor, count int) (keys []string, more bool, err error) {
	nodes, err := t.primaries(ctx)
	if err != nil {
		return nil, false, err
	}
	if at.Scan == 0 || nodes[at.Node] == nil {
		later := slices.DeleteFunc(slices.Sorted(maps.Keys(nodes)), func(name string) bool { return name <= at.Node })
		if len(later) == 0 {
			return nil, false, nil
		}
		at.Node, at.Scan = later[0], 0
	}
	node := nodes[at.Node]
	found, err := node.Do(ctx, node.B().Scan().Cursor(at.Scan).Match(keyPrefix+"*").Count(int64(count)).Build()).AsScanEntry()
	at.Scan = found.Cursor
	return slices.DeleteFunc(found.Elements, func(key string) bool {
		_, ours := idOf(key)
		return !ours
	}), true, err
}

// primaries returns the servers that take writes, by address.
func (t *table) primaries(ctx context.Context) (map[string]rueidis.Client, error) {
	if t.client.Mode() != rueidis.ClientModeCluster {
		return map[string]rueidis.Client{"primary": t.client}, nil
	}
	listing, err := t.client.Do(ctx, t.client.B().ClusterNodes().Build()).ToString()
	if err != nil {
		return nil, err
	}
	nodes := t.client.Nodes()
	for line := range strings.Lines(listing) {
		if fields := strings.Fields(line); len(fields) > 2 && strings.Contains(fields[2], "slave") {
			address, _, _ := strings.Cut(fields[1], "@")
			delete(nodes, address)
		}
	}
	return nodes, nil
}
