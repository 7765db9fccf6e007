package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

const (
	maxBatch        = 256
	maxBatchedValue = 32 << 10
	batchTime       = 3 * time.Second
	// With two batches under way, the server works on one while the callers of the other run.
	batchWorkers = 2
	// replicaTime leaves room within the engine's time for one call.
	replicaTime = 1500 * time.Millisecond
)

// call is a read, a claim, or one key's part of a script.
type call struct {
	key    string
	script *script
	// args are the script's arguments for this key. Only the second can be large. For a claim it is the value.
	args  [3]string
	life  int64 // how long a claim's key lives, in milliseconds
	opens entry // the index entry to add first, if the call can start a record

	reply   rueidis.RedisMessage
	err     error
	created bool  // the claim has created its key
	clock   clock // the server's time when it answered a claim
}

// send runs a call in a batch. It runs it alone if its value is large, or if there is no batcher.
func send(ctx context.Context, batcher *storekit.Batcher[*call], serve func(context.Context, []*call), c *call) (rueidis.RedisMessage, error) {
	if batcher == nil || len(c.args[1]) > maxBatchedValue {
		serve(ctx, []*call{c})
	} else if err := batcher.Do(ctx, c); err != nil {
		return rueidis.RedisMessage{}, err
	}
	return c.reply, c.err
}

// share hands out a script's reply, which is a list with one item for each call.
func share(result rueidis.RedisResult, calls []*call) {
	replies, err := result.ToArray()
	if err == nil && len(replies) != len(calls) {
		err = fmt.Errorf("%d replies to %d calls", len(replies), len(calls))
	}
	for i, c := range calls {
		c.err = err
		if err == nil {
			c.reply, c.err = replies[i], replies[i].Error()
		}
	}
}

func keysOf(calls []*call) []string {
	keys := make([]string, len(calls), len(calls)+1)
	for i, c := range calls {
		keys[i] = c.key
	}
	return keys
}

// readStart asks for a value up to one byte past [idem.LargeResult]. That of a missing key is empty.
func (t *table) readStart(key string) rueidis.Completed {
	return t.client.B().Getrange().Key(key).Start(0).End(idem.LargeResult).Build()
}

func (t *table) readAll(ctx context.Context, calls []*call) {
	commands := make(rueidis.Commands, len(calls))
	for i, c := range calls {
		commands[i] = t.readStart(c.key)
	}
	for i, result := range t.do(ctx, commands...) {
		calls[i].reply, calls[i].err = result.ToMessage()
	}
}

func (t *table) writeAll(ctx context.Context, calls []*call) { t.write(ctx, calls, t.replicas) }

// write sends a SET for each claim, and the rest through as few scripts as the topology allows.
// A read follows each SET, whose own GET option would return a value of any size.
func (t *table) write(ctx context.Context, calls []*call, replicas int64) {
	claims, scripts := t.group(calls)
	opened := openedBy(calls)
	for loaded := true; len(claims)+len(scripts) > 0; loaded = false {
		commands := make(rueidis.Commands, 0, 2*len(claims)+len(scripts)+4)
		commands = t.index.appendChange(commands, "SADD", opened) // if this fails alone, the next audit makes up for it
		firstClaim := len(commands)
		for _, c := range claims {
			commands = append(commands, t.client.B().Set().Key(c.key).Value(c.args[1]).Nx().PxMilliseconds(c.life).Build(), t.readStart(c.key))
		}
		timed := len(claims) > 0 && t.fresh != nil
		if timed {
			commands = append(commands, t.client.B().Time().Build())
		}
		firstScript := len(commands)
		for _, some := range scripts {
			commands = append(commands, t.scriptCommand(some, loaded))
		}
		results := t.pipeline(ctx, commands, calls[0].key, replicas)
		var answered clock
		if timed {
			answered, _ = readClock(results[firstScript-1]) // a claim without one is not remembered
		}
		for i, c := range claims {
			c.err = results[firstClaim+2*i].Error()
			c.created = c.err == nil
			if rueidis.IsRedisNil(c.err) {
				c.reply, c.err = results[firstClaim+2*i+1].ToMessage()
			}
			c.clock = answered
		}
		for i, some := range scripts {
			share(results[firstScript+i], some)
		}
		claims, scripts = nil, slices.DeleteFunc(scripts, func(some []*call) bool { return !loaded || !hasPrefix(some[0].err, "NOSCRIPT") })
	}
}

func openedBy(calls []*call) (opened []entry) {
	for i, c := range calls {
		if c.opens != "" {
			opened = append(slices.Grow(opened, len(calls)-i), c.opens)
		}
	}
	return opened
}

// group splits calls into the claims, and lists of calls that can each go through one run of a script.
func (t *table) group(calls []*call) (claims []*call, scripts [][]*call) {
	perScript := maxBatch
	if t.writes == nil { // in a cluster, the keys of a script must share a slot
		perScript = 1
	}
	if calls[0].script == lockScript { // locks have a batcher of their own, so all these calls are for locks
		return nil, [][]*call{calls}
	}
	claims = make([]*call, 0, len(calls))
	swaps := make([]*call, 0, len(calls))
	var updates []*call
	for _, c := range calls {
		switch c.script {
		case swapScript:
			swaps = append(swaps, c)
		case updateScript:
			updates = append(updates, c)
		default:
			claims = append(claims, c)
		}
	}
	return claims, slices.AppendSeq(slices.Collect(slices.Chunk(swaps, perScript)), slices.Chunk(updates, perScript))
}

// scriptCommand sends the script's source only to a server that has forgotten it.
func (t *table) scriptCommand(calls []*call, loaded bool) rueidis.Completed {
	s, keys := calls[0].script, keysOf(calls)
	args := make([]string, 0, s.argsPerKey*len(calls))
	for _, c := range calls {
		args = append(args, c.args[:s.argsPerKey]...)
	}
	if s == lockScript {
		keys, args = t.lockArguments(keys, args)
	}
	if loaded {
		return t.client.B().Evalsha().Sha1(s.sha).Numkeys(int64(len(keys))).Key(keys...).Arg(args...).Build()
	}
	return t.client.B().Eval().Script(s.source).Numkeys(int64(len(keys))).Key(keys...).Arg(args...).Build()
}

func (t *table) readWithClock(ctx context.Context, key string) (reply rueidis.RedisMessage, err error) {
	for _, loaded := range []bool{true, false} {
		reply, err = t.client.Do(ctx, t.scriptCommand([]*call{{key: key, script: readScript}}, loaded)).ToMessage()
		if !hasPrefix(err, "NOSCRIPT") {
			break
		}
	}
	return reply, err
}

// pipeline sends the commands, and then waits for the given number of replicas. WAIT covers only what its own
// connection has written, and a repeated call writes nothing. So pipeline first writes a marker beside key:
// a replica that has the marker also has whatever the commands found.
func (t *table) pipeline(ctx context.Context, commands rueidis.Commands, key string, replicas int64) []rueidis.RedisResult {
	if replicas == 0 {
		return t.do(ctx, commands...)
	}
	n := len(commands)
	results := t.client.DoMulti(ctx, append(commands,
		t.client.B().Set().Key(markerBeside(key)).Value("").PxMilliseconds(1000).Build(),
		t.client.B().Wait().Numreplicas(replicas).Timeout(replicaTime.Milliseconds()).Build())...)
	reached, err := results[n+1].AsInt64()
	err = errors.Join(results[n].Error(), err)
	if err == nil && reached < replicas {
		err = fmt.Errorf("the write reached %d of %d replicas in time", reached, replicas)
	}
	for i := 0; err != nil && i < n; i++ {
		if own := results[i].Error(); own == nil || rueidis.IsRedisNil(own) {
			results[i] = rueidis.NewErrorResult(storekit.InDoubt(err))
		}
	}
	return results[:n]
}

// markerBeside returns a key in the same slot of a cluster. A lock's key has a tag, and a record's has none.
func markerBeside(key string) string {
	if strings.HasPrefix(key, lockPrefix+":") {
		return key[:tagEnd] + "marker"
	}
	return "{" + key + "}"
}
