//go:build unix

package main

import (
	"context"
	"crypto/rand"
	"os"
	"sync"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/idempotency"
	"github.com/gofiber/fiber/v3/middleware/proxy"
	redisstorage "github.com/gofiber/storage/redis/v3"
	"github.com/redis/go-redis/v9"
)

// redisLock is the lock that Fiber's middleware needs to be safe across instances.
type redisLock struct {
	client redis.UniversalClient
	tokens sync.Map
}

var unlockScript = redis.NewScript(`if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0`)

func (l *redisLock) Lock(key string) error {
	for token := rand.Text(); ; time.Sleep(5 * time.Millisecond) {
		if locked, err := l.client.SetNX(context.Background(), "lock:"+key, token, 30*time.Second).Result(); locked || err != nil {
			l.tokens.Store(key, token)
			return err
		}
	}
}

func (l *redisLock) Unlock(key string) error {
	token, _ := l.tokens.LoadAndDelete(key)
	return unlockScript.Run(context.Background(), l.client, []string{"lock:" + key}, token).Err()
}

// fiberOnRedis has go-redis's pipelining on.
func fiberOnRedis(url string) (middleware fiber.Handler, closeClient func()) {
	pipelined, closeClient := pipelinedRedis(url)
	return idempotency.New(idempotency.Config{
		KeyHeader: keyHeader, Storage: redisstorage.NewFromConnection(pipelined), Lock: &redisLock{client: pipelined},
	}), closeClient
}

func redisPeer(url string) side {
	middleware, closeClient := fiberOnRedis(url)
	s := fiberSide(middleware)
	s.close = closeClient
	return s
}

// serveFiberProxy is Fiber's proxy behind its idempotency middleware.
func serveFiberProxy() {
	app, socket := fiber.New(), listenOnLoopback()
	middleware, _ := fiberOnRedis(os.Args[2])
	policy := proxy.DefaultSecurityPolicy()
	policy.AllowPrivateIPs = true // the upstream is on loopback
	app.Use(middleware, proxy.Balancer(proxy.Config{Servers: []string{os.Args[1]}, SecurityPolicy: &policy}))
	go func() { check(app.Listener(socket, fiber.ListenConfig{DisableStartupMessage: true})) }()
	announceAndWait(socket.Addr().String())
}
