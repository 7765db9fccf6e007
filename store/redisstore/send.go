package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/idem/idem/internal/batch"
	"github.com/idem/idem/internal/remote"
)

const (
	maxBatch        = 256
	maxBatchedValue = 32 << 10
	batchTime       = 3 * time.Second
	// replicaTime leaves room within the engine's time for one call.
	replicaTime = 1500 * time.Millisecond
)

// call is a read, a claim or an update of one key.
type call struct {
	key, value string
	life       int64  // positive for a claim
	update     string // for an update, whose value is the result
	reply      rueidis.RedisMessage
	err        error
}

func send(ctx context.Context, batcher *batch.Batcher[*call], serve func(context.Context, []*call), c *call) (rueidis.RedisMessage, error) {
	if batcher == nil || len(c.value) > maxBatchedValue {
		serve(ctx, []*call{c})
	} else if err := batcher.Do(ctx, c); err != nil {
		return rueidis.RedisMessage{}, err
	}
	return c.reply, c.err
}

// share gives each call its item of a reply that is a list.
func share(result rueidis.RedisResult, calls []*call) {
	replies, err := result.ToArray()
	if err == nil && len(replies) != len(calls) {
		err = fmt.Errorf("%d replies to %d calls", len(replies), len(calls))
	}
	for i, c := range calls {
		if c.err = err; err == nil {
			c.reply, c.err = replies[i], replies[i].Error()
		}
	}
}

func keysOf(calls []*call) []string {
	keys := make([]string, len(calls))
	for i, c := range calls {
		keys[i] = c.key
	}
	return keys
}

func (t *table) readAll(ctx context.Context, calls []*call) {
	share(t.client.Do(ctx, t.client.B().Mget().Key(keysOf(calls)...).Build()), calls)
}

func (t *table) writeAll(ctx context.Context, calls []*call) { t.write(ctx, calls, t.replicas) }

// write sends a SET for each claim, and the updates through as few scripts as the topology allows.
func (t *table) write(ctx context.Context, calls []*call, replicas int64) {
	var claims, updates []*call
	for _, c := range calls {
		if c.life > 0 {
			claims = append(claims, c)
		} else {
			updates = append(updates, c)
		}
	}
	perScript := maxBatch
	if t.writes == nil {
		perScript = 1
	}
	scripts := slices.Collect(slices.Chunk(updates, perScript))
	for loaded := true; len(claims)+len(scripts) > 0; loaded = false {
		commands := make(rueidis.Commands, 0, len(claims)+len(scripts)+2)
		for _, c := range claims {
			commands = append(commands, t.client.B().Set().Key(c.key).Value(c.value).Nx().Get().PxMilliseconds(c.life).Build())
		}
		for _, some := range scripts {
			args := make([]string, 0, 2*len(some))
			for _, c := range some {
				args = append(args, c.update, c.value)
			}
			commands = append(commands, t.scriptCommand(updateScript, loaded, keysOf(some), args))
		}
		results := t.pipeline(ctx, commands, calls[0].key, replicas)
		for i, c := range claims {
			c.reply, c.err = results[i].ToMessage()
		}
		for i, some := range scripts {
			share(results[len(claims)+i], some)
		}
		claims, scripts = nil, slices.DeleteFunc(scripts, func(some []*call) bool { return !loaded || !hasPrefix(some[0].err, "NOSCRIPT") })
	}
}

// scriptCommand sends the script's source only to a server that has forgotten it.
func (t *table) scriptCommand(s *script, loaded bool, keys, args []string) rueidis.Completed {
	if loaded {
		return t.client.B().Evalsha().Sha1(s.sha).Numkeys(int64(len(keys))).Key(keys...).Arg(args...).Build()
	}
	return t.client.B().Eval().Script(s.source).Numkeys(int64(len(keys))).Key(keys...).Arg(args...).Build()
}

func (t *table) eval(ctx context.Context, s *script, key string, args []string, replicas int64) (reply rueidis.RedisMessage, err error) {
	for _, loaded := range []bool{true, false} {
		reply, err = t.pipeline(ctx, rueidis.Commands{t.scriptCommand(s, loaded, []string{key}, args)}, key, replicas)[0].ToMessage()
		if !hasPrefix(err, "NOSCRIPT") {
			break
		}
	}
	return reply, err
}

// pipeline waits for replicas if it must. WAIT covers only what its own connection
// wrote, and a repeated call writes nothing. So a marker is written beside key,
// which the replicas get after whatever the commands found.
func (t *table) pipeline(ctx context.Context, commands rueidis.Commands, key string, replicas int64) []rueidis.RedisResult {
	if replicas == 0 {
		return t.client.DoMulti(ctx, commands...)
	}
	n := len(commands)
	results := t.client.DoMulti(ctx, append(commands,
		t.client.B().Set().Key("{"+key+"}").Value("").PxMilliseconds(1000).Build(),
		t.client.B().Wait().Numreplicas(replicas).Timeout(replicaTime.Milliseconds()).Build())...)
	reached, err := results[n+1].AsInt64()
	if err = errors.Join(results[n].Error(), err); err == nil && reached < replicas {
		err = fmt.Errorf("the write reached %d of %d replicas in time", reached, replicas)
	}
	for i := 0; err != nil && i < n; i++ {
		if own := results[i].Error(); own == nil || rueidis.IsRedisNil(own) {
			results[i] = rueidis.NewErrorResult(remote.InDoubt(err))
		}
	}
	return results[:n]
}
