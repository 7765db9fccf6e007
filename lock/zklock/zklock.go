// Package zklock keeps the locks of package lock in ZooKeeper.
//
// As in every other back end, a lock has a lease. It does not depend on a ZooKeeper session: a holder keeps its lock
// through a reconnection, and a dead holder loses it when the lease runs out. Leases are timed by the leader's clock.
package zklock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/storekit"
	"github.com/idem/idem/store/storekit/lockqueue"
)

const (
	openTime = 5 * time.Second
	// sessionTime is how soon a silent connection is replaced. It has no effect on leases.
	sessionTime = 4 * time.Second
)

// Options configure a [Backend].
type Options struct {
	// Path is the node under which the locks are. Default: /idem.
	Path string
	// ACL is for the nodes that are created. Default: open to all.
	ACL []zk.ACL
}

// Backend is a [lock.Backend] in ZooKeeper.
type Backend struct {
	locks *lockqueue.Shared
	owned *zk.Conn
}

// Open connects to zk://USER:PASSWORD@HOST:PORT,HOST:PORT/PATH, and is otherwise like [New]. With a user it
// authenticates by digest, and the nodes that it creates are that user's alone. Its errors never show the password.
func Open(ctx context.Context, url string) (*Backend, error) {
	u, err := storekit.ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("open zookeeper: %w", err)
	}
	backend, err := open(ctx, u)
	if err != nil {
		return nil, fmt.Errorf("open store %s: %w", u.Name(), err)
	}
	return backend, nil
}

func open(ctx context.Context, u storekit.URL) (*Backend, error) {
	addresses, err := u.Addresses("2181")
	if err != nil {
		return nil, err
	} else if u.Scheme != "zk" || len(u.Options) > 0 {
		return nil, errors.New("the URL must be zk://HOST:PORT,HOST:PORT/PATH, with no options")
	}
	conn, _, err := zk.Connect(addresses, sessionTime, zk.WithLogger(log.New(io.Discard, "", 0))) // calls report what fails
	if err != nil {
		return nil, err
	}
	options, logIn := Options{Path: u.Path}, func() error { return nil }
	if u.User != "" {
		options.ACL = zk.DigestACL(zk.PermAll, u.User, u.Password)
		logIn = func() error { return conn.AddAuth("digest", []byte(u.User+":"+u.Password)) }
	}
	backend, err := start(ctx, conn, options, logIn)
	if err != nil {
		go conn.Close() // which takes a second if there is no server
		return nil, err
	}
	backend.owned = conn
	return backend, nil
}

// New keeps locks through the caller's connection, which it never closes. It creates its nodes if they are missing.
func New(ctx context.Context, conn *zk.Conn, options Options) (*Backend, error) {
	backend, err := start(ctx, conn, options, func() error { return nil })
	if err != nil {
		return nil, fmt.Errorf("open zookeeper: %w", err)
	}
	return backend, nil
}

func start(ctx context.Context, conn *zk.Conn, options Options, logIn func() error) (*Backend, error) {
	t := &tree{conn: conn, root: "/" + cmp.Or(strings.Trim(options.Path, "/"), "idem") + "/locks", calls: make(chan struct{}, maxCalls)}
	if options.ACL == nil {
		options.ACL = zk.WorldACL(zk.PermAll)
	}
	ctx, cancel := context.WithTimeout(ctx, openTime)
	defer cancel()
	err := t.each(ctx, 1, func(int) error {
		if err := logIn(); err != nil {
			return err
		}
		return t.create(options.ACL)
	})
	if err != nil {
		return nil, err
	}
	return &Backend{locks: lockqueue.NewShared(t)}, nil
}

// ChangeLock implements [lock.Backend].
func (b *Backend) ChangeLock(ctx context.Context, change lock.Change) (lock.Outcome, error) {
	return b.locks.ChangeLock(ctx, change)
}

// WatchLock implements [lock.Backend].
func (b *Backend) WatchLock(id lock.ID, wake func(lock.Owner)) (stop func()) {
	return b.locks.WatchLock(id, wake)
}

// Close finishes the calls under way, and closes the connection if it has opened it. Shut the locker down first.
func (b *Backend) Close() error {
	b.locks.Close()
	if b.owned != nil {
		b.owned.Close()
	}
	return nil
}
