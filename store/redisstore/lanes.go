package redisstore

import (
	"context"
	"sync"

	"github.com/redis/rueidis"
)

// lanes are connections that carry one batch at a time. On those the client writes and
// reads on the calling goroutine, while a shared one hands each batch to two others.
type lanes []lane

type lane struct {
	sync.Mutex
	client rueidis.Client
}

// openLanes is for a single server. Clients that each followed a failover could disagree about the primary.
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

// do never waits for a lane, so that a renewal is not held up.
func (t *table) do(ctx context.Context, commands ...rueidis.Completed) []rueidis.RedisResult {
	for i := range t.lanes {
		if lane := &t.lanes[i]; lane.TryLock() {
			defer lane.Unlock()
			return lane.client.DoMulti(ctx, commands...)
		}
	}
	return t.client.DoMulti(ctx, commands...)
}
