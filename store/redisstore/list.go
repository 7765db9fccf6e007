package redisstore

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/redis/rueidis"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/rules"
)

// cursor is where a listing stands. SCAN decides how many keys it gives, so
// those that did not fit on a page wait here.
type cursor struct {
	Node    string // being scanned, or the last one that was
	Scan    uint64
	Pending []string
}

const scanStep = 1000

func (t *table) List(ctx context.Context, query idem.Query) (page idem.Page, err error) {
	var at cursor
	if query.After != "" && json.Unmarshal([]byte(query.After), &at) != nil {
		return page, rules.BadCursor(query)
	}
	for more := true; more && len(at.Pending) == 0; {
		if more, err = t.scan(ctx, &at, query); err != nil || !more {
			return page, fail(err)
		}
	}
	keys := at.Pending[:min(len(at.Pending), query.Limit)]
	at.Pending = at.Pending[len(keys):]
	for _, key := range keys {
		id, _ := idOf(key)
		row, err := t.Read(ctx, id)
		if err != nil {
			return idem.Page{}, err
		}
		if record := row.Live(); record.State != idem.Absent && (!query.Unfinished || record.State != idem.Done) {
			record.Result = nil
			page.Records = append(page.Records, record)
		}
	}
	next, err := json.Marshal(at)
	page.Next = string(next)
	return page, err
}

// scan takes one step, and reports false once every node has been scanned.
func (t *table) scan(ctx context.Context, at *cursor, query idem.Query) (more bool, err error) {
	nodes, err := t.primaries(ctx)
	if err != nil {
		return false, err
	}
	if at.Scan == 0 || nodes[at.Node] == nil {
		later := slices.DeleteFunc(slices.Sorted(maps.Keys(nodes)), func(name string) bool { return name <= at.Node })
		if len(later) == 0 {
			return false, nil
		}
		at.Node, at.Scan = later[0], 0
	}
	node, count := nodes[at.Node], int64(query.Limit)
	if query.Unfinished {
		count = scanStep
	}
	found, err := node.Do(ctx, node.B().Scan().Cursor(at.Scan).Match(keyPrefix+"*").Count(count).Build()).AsScanEntry()
	if err != nil {
		return false, err
	}
	at.Scan, at.Pending = found.Cursor, slices.DeleteFunc(found.Elements, func(key string) bool {
		_, ours := idOf(key)
		return !ours
	})
	if query.Unfinished {
		at.Pending, err = t.unfinished(ctx, at.Pending)
	}
	return true, err
}

// unfinished reads only the state of each key.
func (t *table) unfinished(ctx context.Context, keys []string) (kept []string, err error) {
	commands := make(rueidis.Commands, len(keys))
	for i, key := range keys {
		commands[i] = t.client.B().Getrange().Key(key).Start(stateAt).End(stateAt).Build()
	}
	for i, result := range t.client.DoMulti(ctx, commands...) {
		state, err := result.ToString()
		if err != nil {
			return nil, err
		}
		if state != "" && idem.State(state[0]) != idem.Done {
			kept = append(kept, keys[i])
		}
	}
	return kept, nil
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
