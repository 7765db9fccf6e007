package redisstore

import (
	"cmp"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/idem/idem/store/storekit"
)

// connectionTime is how long a connection may stay silent before it is replaced. A call that finds
// the connection's queue full waits until then.
const connectionTime = 2 * time.Second

func configOf(u storekit.URL, options *Options) (config rueidis.ClientOption, err error) {
	transport, topology, _ := strings.Cut(u.Scheme, "+")
	if transport != "redis" && transport != "rediss" || !slices.Contains([]string{"", "cluster", "sentinel"}, topology) {
		return config, errors.New("the scheme must be redis or rediss, by itself or with +cluster or +sentinel")
	}
	if err := applyOptions(u, options); err != nil {
		return config, err
	}
	config = rueidis.ClientOption{
		Username: u.User, Password: u.Password, ClientName: "idem",
		Dialer: net.Dialer{Timeout: connectionTime, KeepAlive: time.Second}, ConnWriteTimeout: connectionTime,
		DisableCache: true, DisableRetry: true, // the engine retries, and knows when it has
		PipelineMultiplex: -1,
	}
	config.ClusterOption.ShardsRefreshInterval = 5 * time.Second
	if transport == "rediss" {
		config.TLSConfig, err = u.TLS()
		if err != nil {
			return config, err
		}
	} else if slices.ContainsFunc(storekit.TLSOptions(), u.Options.Has) {
		return config, errors.New("the URL names TLS files, but its scheme is not rediss")
	}
	port, database := "6379", u.Path
	switch {
	case topology == "sentinel":
		port = "26379"
		config.Sentinel = rueidis.SentinelOption{
			Username: u.Options.Get("sentinel_username"), Password: u.Options.Get("sentinel_password"),
			Dialer: config.Dialer, TLSConfig: config.TLSConfig, TopologyRefreshInterval: 5 * time.Second,
		}
		config.Sentinel.MasterSet, database, _ = strings.Cut(u.Path, "/")
		if config.Sentinel.MasterSet == "" {
			return config, errors.New("the URL must name the primary: write redis+sentinel://HOST:PORT,HOST:PORT/NAME")
		}
	case topology == "" && len(u.Hosts) > 1:
		return config, errors.New("the URL names several hosts: write redis+cluster:// or redis+sentinel://")
	}
	config.SelectDB, err = strconv.Atoi(cmp.Or(database, "0"))
	if err != nil || config.SelectDB < 0 {
		return config, errors.New("the URL's database is not a number")
	}
	config.InitAddress, err = u.Addresses(port)
	return config, err
}

func applyOptions(u storekit.URL, options *Options) (err error) {
	if err := u.Only(append([]string{"allow_eviction", "wait_replicas", "sentinel_username", "sentinel_password"}, storekit.TLSOptions()...)...); err != nil {
		return err
	}
	if u.Options.Has("allow_eviction") {
		options.AllowEviction, err = strconv.ParseBool(u.Options.Get("allow_eviction"))
		if err != nil {
			return errors.New("the option allow_eviction must be true or false")
		}
	}
	if u.Options.Has("wait_replicas") {
		options.WaitReplicas, err = strconv.Atoi(u.Options.Get("wait_replicas"))
		if err != nil {
			return errors.New("the option wait_replicas must be a number")
		}
	}
	return nil
}
