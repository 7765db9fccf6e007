//go:build unix

package testserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/redis/rueidis"
)

// Command sends one command to a Redis server, and returns a reply that is text.
func (s *Server) Command(ctx context.Context, words ...string) (string, error) {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{s.Address}, ForceSingleClient: true, DisableCache: true, DisableRetry: true})
	if err != nil {
		return "", err
	}
	defer client.Close()
	reply, err := client.Do(ctx, client.B().Arbitrary(words...).Build()).ToMessage()
	if err != nil || reply.IsInt64() {
		return "", err
	}
	return reply.ToString()
}

// Says returns a condition: that the reply to a command holds some text.
func (s *Server) Says(text string, words ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		reply, err := s.Command(ctx, words...)
		if err == nil && !strings.Contains(reply, text) {
			err = fmt.Errorf("%v lacks %q: %s", words, text, reply)
		}
		return err
	}
}

// Redis starts redis-server or valkey-server, with no persistence unless args ask for it.
func Redis(program string, args ...string) (*Server, error) {
	s, err := prepare(program, false)
	if err != nil {
		return nil, err
	}
	return s.launch(s.Says("PONG", "PING"), append([]string{"--bind", "127.0.0.1", "--port", s.Port(), "--save", "", "--repl-diskless-sync-delay", "0"}, args...)...)
}

// RedisCluster starts three primaries. It returns the first, with the rest as its Others.
func RedisCluster() (first *Server, err error) {
	const nodes, slots = 3, 16384
	var all []*Server
	defer func() {
		for i := 0; err != nil && i < len(all); i++ {
			all[i].Stop()
		}
	}()
	ctx, firstBus := context.Background(), ""
	for i := range nodes {
		_, bus, _ := net.SplitHostPort(FreeAddress())
		node, err := Redis("redis-server", "--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-require-full-coverage", "no")
		if err != nil {
			return nil, err
		}
		all = append(all, node)
		_, err = node.Command(ctx, "CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slots/nodes), strconv.Itoa((i+1)*slots/nodes-1))
		if i == 0 {
			firstBus = bus
		} else if err == nil {
			_, err = node.Command(ctx, "CLUSTER", "MEET", "127.0.0.1", all[0].Port(), firstBus)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, node := range all {
		if err := errors.Join(node.await(node.Says("cluster_slots_ok:16384", "CLUSTER", "INFO")), node.await(node.Says("cluster_state:ok", "CLUSTER", "INFO"))); err != nil {
			return nil, err
		}
	}
	all[0].Others = all[1:]
	return all[0], nil
}

// RedisSentinel starts a sentinel that watches "main". Its Others are the primary and its replica.
func RedisSentinel() (_ *Server, err error) {
	s, err := prepare("redis-server", false)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Stop()
		}
	}()
	primary, err := Redis("redis-server")
	if err != nil {
		return nil, err
	}
	s.Others = append(s.Others, primary)
	replica, err := Redis("redis-server", "--replicaof", "127.0.0.1", primary.Port())
	if err != nil {
		return nil, err
	}
	s.Others = append(s.Others, replica)
	config := fmt.Sprintf("bind 127.0.0.1\nport %s\nsentinel monitor main 127.0.0.1 %s 1\n"+
		"sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000\n", s.Port(), primary.Port())
	if err := errors.Join(replica.await(replica.Says("master_link_status:up", "INFO")), os.WriteFile(filepath.Join(s.Dir, "sentinel.conf"), []byte(config), 0o600)); err != nil {
		return nil, err
	}
	return s.launch(s.Says("slaves=1", "INFO"), "sentinel.conf", "--sentinel")
}
