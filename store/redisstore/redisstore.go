// Package redisstore keeps records in Redis 7 or later, or in Valkey, through
// rueidis: on one server, behind Sentinel, or in a Cluster.
//
// A record lasts only as long as the server keeps it. A restart without an
// append-only file, or a failover, can lose records and let their work run again.
package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

// Options configure a [Store]. The zero value is the safe default.
type Options struct {
	// WaitReplicas is how many replicas must have a claim or a result before it
	// counts as stored. That narrows what a failover can lose. Default: none.
	WaitReplicas int
	// AllowEviction accepts a server that deletes live keys when it is full,
	// which lets their work run again. Default: such a server is refused.
	AllowEviction bool
	// Logger is warned of a server that a restart would empty. Default: slog.Default().
	Logger *slog.Logger
}

// Store is an [idem.Store], and a [lock.Backend], in Redis.
type Store struct {
	idem.Store
	table *table
	owned rueidis.Client
}

// Open connects to a URL, and is otherwise like [New]. Its errors never show the password.
//
//	redis://USER:PASSWORD@HOST:PORT/DATABASE
//	redis+cluster://USER:PASSWORD@HOST:PORT,HOST:PORT
//	redis+sentinel://USER:PASSWORD@HOST:PORT,HOST:PORT/NAME/DATABASE
//
// With rediss in place of redis, each uses TLS. The options are wait_replicas,
// allow_eviction, sentinel_username, sentinel_password, ca_file, cert_file and key_file.
func Open(ctx context.Context, url string, options Options) (*Store, error) {
	u, err := storekit.ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("open redis store: %w", err)
	}
	store, err := open(ctx, u, options)
	if err != nil {
		return nil, fmt.Errorf("open store %s: %w", u.Name(), err)
	}
	return store, nil
}

func open(ctx context.Context, u storekit.URL, options Options) (*Store, error) {
	config, err := configOf(u, &options)
	if err != nil {
		return nil, err
	}
	client, err := rueidis.NewClient(config)
	if err != nil {
		return nil, err
	}
	store, err := newStore(ctx, client, options)
	if err != nil {
		client.Close()
		return nil, err
	}
	store.owned = client
	if client.Mode() == rueidis.ClientModeStandalone {
		store.table.lanes, err = openLanes(config)
		if err != nil {
			return nil, errors.Join(err, store.Close())
		}
	}
	return store, nil
}

// New keeps records through the caller's client, which it never closes. Give the client a ConnWriteTimeout
// of 2 s, because calls wait that long when a server hangs under load.
func New(ctx context.Context, client rueidis.Client, options Options) (*Store, error) {
	store, err := newStore(ctx, client, options)
	if err != nil {
		return nil, fmt.Errorf("open redis store: %w", err)
	}
	return store, nil
}

func newStore(ctx context.Context, client rueidis.Client, options Options) (*Store, error) {
	if options.WaitReplicas < 0 {
		return nil, errors.New("the number of replicas to wait for is negative")
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	options.Logger = cmp.Or(options.Logger, slog.Default())
	var unreachable error
	reached := false
	for address, node := range client.Nodes() {
		text, err := node.Do(ctx, node.B().Info().Build()).ToString()
		if _, answered := rueidis.IsRedisErr(err); err != nil && !answered {
			unreachable = err // a cluster may be serving without this node
			continue
		}
		reached = true
		if err != nil {
			options.Logger.Warn("the Redis server's eviction policy and persistence cannot be checked", "server", address, "error", err)
			continue
		}
		if err := checkServer(address, text, options); err != nil {
			return nil, err
		}
	}
	if !reached {
		return nil, cmp.Or(unreachable, errors.New("the client knows no server"))
	}
	// A wrong password or a missing permission shows now, and not with the first request.
	if err := client.Do(ctx, client.B().Get().Key(keyOf(&idem.ID{})).Build()).Error(); hasPrefix(err, "NOAUTH", "NOPERM") {
		return nil, err
	}
	table := newTable(client, options.WaitReplicas)
	return &Store{Store: storekit.NewTableStore(table), table: table}, nil
}

func checkServer(address, text string, options Options) error {
	info := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[name] = value
	}
	major, _, _ := strings.Cut(info["redis_version"], ".")
	if n, err := strconv.Atoi(major); err == nil && n < 7 {
		return fmt.Errorf("the server %s runs Redis %s, and idem needs 7.0 or later", address, info["redis_version"])
	}
	if policy := info["maxmemory_policy"]; policy != "" && policy != "noeviction" && !options.AllowEviction {
		return fmt.Errorf("the server %s evicts keys (maxmemory-policy is %s), which would let requests run twice: "+
			"set it to noeviction, or accept that with allow_eviction=true", address, policy)
	}
	if info["aof_enabled"] == "0" {
		options.Logger.Warn("the Redis server has no append-only file, so a restart loses records and lets their work run again: set appendonly yes", "server", address)
	}
	return nil
}

// Close finishes the calls under way, and closes the client if the store opened it. Shut the engine down first.
func (s *Store) Close() error {
	s.table.close()
	if s.owned != nil {
		s.owned.Close()
	}
	return nil
}
