package redisstore

import (
	"context"
	"sync"

	"github.com/redis/rueidis"
)

// lanes are extra connections, each of which carries one batch at a time. On such a connection the client writes and
// reads on the calling goroutine. On the shared one it hands each batch to two other goroutines, which is slower.
type lanes []lane

type lane struct {
	sync.Mutex
	client rueidis.Client
}

// openLanes is used only for a single server. Behind Sentinel, clients that each followed a failover could disagree about the primary.
func openLanes(config rueidis.ClientOption) (lanes, error) {
	config.ForceSingleClient = true
	opened := make(lanes, batchWorkers)
	for i := range opened {
		client, err := rueidis.NewClient(config)
		if err != nil {
			if client != nil {
				client.Close()
			}
			opened[:i].close()
			return nil, err
		}
		opened[i].client = client
	}
	return opened, nil
}

func (l lanes) close() {
	for i := range l {
		l[i].client.Close()
	}
}

// do sends commands on a free lane, or else on the shared connection. It never waits for a lane, so that a renewal is not held up.
func (t *table) do(ctx context.Context, commands ...rueidis.Completed) []rueidis.RedisResult {
	for i := range t.lanes {
		if lane := &t.lanes[i]; lane.TryLock() {
			defer lane.Unlock()
			return lane.client.DoMulti(ctx, commands...)
		}
	}
	return t.client.DoMulti(ctx, commands...)
}
