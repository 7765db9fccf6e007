package redisstore

import (
	"context"
	"slices"
	"strconv"
	"sync"

	"github.com/redis/rueidis"

	"github.com/idem/idem"
)

const (
	indexKey     = "idem:open"
	clusterSlots = 1 << 14
	// slotStep is how many of a cluster's sets one step reads.
	slotStep = 2048
)

// entry is a member of the index: a record's id, followed by the owner of one claim on it.
// Because it names the owner, removing it never harms a later claim, however late that happens.
type entry string

func entryOf(id *idem.ID, owner *idem.Owner) entry { return entry(string(id[:]) + string(owner[:])) }

func (e entry) key() string {
	var id idem.ID
	copy(id[:], e)
	return keyOf(&id)
}

// index lets a listing find the unfinished records without reading every key. It is a Redis set with an entry for each
// unfinished record, and for some that have finished since. An entry is added just before its claim, on the same
// connection. To make that possible in a cluster, there is one set in each slot.
type index struct {
	client rueidis.Client
	sets   func() *[clusterSlots]string // nil outside a cluster
}

func newIndex(client rueidis.Client) index {
	x := index{client: client}
	if client.Mode() == rueidis.ClientModeCluster {
		x.sets = sync.OnceValue(func() *[clusterSlots]string {
			sets := new([clusterSlots]string)
			for tag, left := 0, clusterSlots; left > 0; tag++ {
				name := indexKey + ":{" + strconv.Itoa(tag) + "}"
				if set := &sets[x.slotOf(name)]; *set == "" {
					*set, left = name, left-1
				}
			}
			return sets
		})
	}
	return x
}

func (x *index) slotOf(key string) uint16 {
	command := x.client.B().Get().Key(key).Build()
	return command.Slot()
}

func (x *index) appendChange(commands rueidis.Commands, verb string, entries []entry) rueidis.Commands {
	perSet := maxBatch
	if x.sets != nil {
		perSet = 1
	}
	for some := range slices.Chunk(entries, perSet) {
		set := indexKey
		if x.sets != nil {
			set = x.sets()[x.slotOf(some[0].key())]
		}
		command := x.client.B().Arbitrary(verb).Keys(set)
		for _, e := range some {
			command = command.Args(string(e))
		}
		commands = append(commands, command.Build())
	}
	return commands
}

func (x *index) change(ctx context.Context, verb string, entries []entry) error {
	for _, result := range x.client.DoMulti(ctx, x.appendChange(nil, verb, entries)...) {
		if err := result.Error(); err != nil {
			return err
		}
	}
	return nil
}

// step reads some entries from the position at, and returns the next position. Start at 0. After the last entries, next is 0 again.
func (x *index) step(ctx context.Context, at uint64) (entries []entry, next uint64, err error) {
	var members []string
	if x.sets == nil {
		found, err := x.client.Do(ctx, x.client.B().Sscan().Key(indexKey).Cursor(at).Count(scanStep).Build()).AsScanEntry()
		if err != nil {
			return nil, 0, err
		}
		members, next = found.Elements, found.Cursor
	} else {
		var commands rueidis.Commands
		for next = at; next < min(at+slotStep, clusterSlots); next++ {
			commands = append(commands, x.client.B().Smembers().Key(x.sets()[next]).Build())
		}
		for _, result := range x.client.DoMulti(ctx, commands...) {
			some, err := result.AsStrSlice()
			if err != nil {
				return nil, 0, err
			}
			members = append(members, some...)
		}
		if next >= clusterSlots {
			next = 0
		}
	}
	for _, member := range members {
		entries = append(entries, entry(member))
	}
	return entries, next, nil
}

// holders returns for each key the entry that it should have, which is empty unless its record is unfinished.
func (x *index) holders(ctx context.Context, keys []string) ([]entry, error) {
	commands, entries := make(rueidis.Commands, len(keys)), make([]entry, len(keys))
	for i, key := range keys {
		commands[i] = x.client.B().Getrange().Key(key).Start(stateAt).End(int64(versionAt - 1)).Build()
	}
	for i, result := range x.client.DoMulti(ctx, commands...) {
		head, err := result.ToString()
		if err != nil && !hasPrefix(err, "WRONGTYPE") {
			return nil, err
		}
		if head != "" && (idem.State(head[0]) == idem.Running || idem.State(head[0]) == idem.Unknown) {
			id, _ := idOf(keys[i])
			entries[i] = entry(string(id[:]) + head[1:])
		}
	}
	return entries, nil
}

// sift reads some entries as step does. It returns the keys of those whose claim still holds an unfinished record, and the other entries as stale.
func (x *index) sift(ctx context.Context, at uint64) (live []string, stale []entry, next uint64, err error) {
	entries, next, err := x.step(ctx, at)
	if err != nil {
		return nil, nil, 0, err
	}
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = e.key()
	}
	holders, err := x.holders(ctx, keys)
	for i, holder := range holders {
		if holder == entries[i] {
			live = append(live, keys[i])
		} else {
			stale = append(stale, entries[i])
		}
	}
	return live, stale, next, err
}
