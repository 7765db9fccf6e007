//go:build unix

package main

import (
	"context"
	"math"
	"strings"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

const peerLease = 30 * time.Second

// lockPeers has those that poll at several paces, since the best one depends on the machine.
func lockPeers(c contention) (peers []func(string) mutexes) {
	if c.instances == 1 { // with several, its last waiters can sleep on after the lock is free
		peers = append(peers, rueidisLocks)
	}
	pauses := []time.Duration{time.Millisecond}
	if c.hot {
		pauses = append(pauses, 10*time.Millisecond)
	}
	connect := pipelinedRedis
	if c.plainClient {
		connect = plainRedis
	}
	for _, pause := range pauses {
		peers = append(peers, redsyncLocks(connect, pause), bsmLocks(connect, pause))
	}
	return peers
}

type redisConnector func(url string) (_ redis.UniversalClient, closeClient func())

func plainRedis(url string) (_ redis.UniversalClient, closeClient func()) {
	client := redis.NewClient(must(redis.ParseURL(url)))
	return client, func() { check(client.Close()) }
}

func pipelinedRedis(url string) (_ redis.UniversalClient, closeClient func()) {
	client := redis.NewClient(must(redis.ParseURL(url)))
	return must(client.AutoPipeline()), func() { check(client.Close()) }
}

func redsyncLocks(connect redisConnector, pause time.Duration) func(string) mutexes {
	return func(url string) mutexes {
		client, closeClient := connect(url)
		locks := redsync.New(goredis.NewPool(client))
		return mutexes{close: closeClient, lock: func(ctx context.Context, name string) func() {
			mutex := locks.NewMutex(name, redsync.WithExpiry(peerLease), redsync.WithTries(math.MaxInt), redsync.WithRetryDelay(pause))
			check(mutex.LockContext(ctx))
			return func() { must(mutex.UnlockContext(ctx)) }
		}}
	}
}

func bsmLocks(connect redisConnector, pause time.Duration) func(string) mutexes {
	return func(url string) mutexes {
		client, closeClient := connect(url)
		locks, options := redislock.New(client), &redislock.Options{RetryStrategy: redislock.LinearBackoff(pause)}
		return mutexes{close: closeClient, lock: func(ctx context.Context, name string) func() {
			held := must(locks.Obtain(ctx, name, peerLease, options))
			return func() { check(held.Release(ctx)) }
		}}
	}
}

func rueidisLocks(url string) mutexes {
	locks := must(rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{strings.TrimPrefix(url, "redis://")}},
		KeyMajority:  1, NoLoopTracking: true, KeyValidity: peerLease,
	}))
	return mutexes{close: locks.Close, lock: func(ctx context.Context, name string) func() {
		_, unlock, err := locks.WithContext(ctx, name)
		check(err)
		return unlock
	}}
}
