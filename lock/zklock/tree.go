package zklock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/idem/idem/lock"
	"github.com/idem/idem/store/storekit"
	"github.com/idem/idem/store/storekit/lockqueue"
)

// maxCalls bounds the goroutines that a hung server can hold, since the client's calls take no context.
const maxCalls = 1000

// tree is a lockqueue.Table with a node for each bucket. It has two more nodes: a write to "clock" returns
// the leader's time, and a write to "wake" notifies the waiters of other processes.
type tree struct {
	conn  *zk.Conn
	root  string
	calls chan struct{}
}

func (t *tree) bucket(number int) string { return t.root + "/" + strconv.Itoa(number) }
func (t *tree) clock() string            { return t.root + "/clock" }
func (t *tree) notifications() string    { return t.root + "/wake" }

// create makes the root and its parents if they are missing, and then all of the root's children in one atomic step.
func (t *tree) create(acl []zk.ACL) error {
	if _, _, err := t.conn.Get(t.clock()); !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	for end, path := 1, t.root+"/"; end < len(path); end++ {
		if path[end] != '/' {
			continue
		}
		exists, _, err := t.conn.Exists(t.root[:end]) // unlike Create, this needs no permission on the parent
		if err == nil && !exists {
			_, err = t.conn.Create(t.root[:end], nil, zk.FlagPersistent, acl)
		}
		if err != nil && !errors.Is(err, zk.ErrNodeExists) {
			return err
		}
	}
	paths := []string{t.clock(), t.notifications()}
	for number := range lockqueue.Buckets {
		paths = append(paths, t.bucket(number))
	}
	requests := make([]any, len(paths))
	for i, path := range paths {
		requests[i] = &zk.CreateRequest{Path: path, Acl: acl}
	}
	if _, err := t.conn.Multi(requests...); !errors.Is(err, zk.ErrNodeExists) {
		return err
	}
	return nil
}

// each makes count calls at once, which the client pipelines. After an error some may still be running.
func (t *tree) each(ctx context.Context, count int, call func(i int) error) (err error) {
	results := make(chan error, count)
	for i := range count {
		select {
		case t.calls <- struct{}{}:
		case <-ctx.Done():
			return fmt.Errorf("zookeeper: %w", ctx.Err())
		}
		go func() {
			results <- call(i)
			<-t.calls
		}()
	}
	for i := 0; i < count && err == nil; i++ {
		select {
		case err = <-results:
		case <-ctx.Done():
			err = fmt.Errorf("zookeeper does not answer: %w", ctx.Err())
		}
	}
	return err
}

// ReadBuckets writes to the clock node before it reads. The write returns the leader's time, and it
// brings this session's server up to date, so that the reads are not stale.
func (t *tree) ReadBuckets(ctx context.Context, buckets []int) ([]lockqueue.Row, time.Time, error) {
	var now time.Time
	rows := make([]lockqueue.Row, len(buckets))
	err := t.each(ctx, 1, func(int) error {
		stat, err := t.conn.Set(t.clock(), nil, -1)
		if err == nil {
			now = time.UnixMilli(stat.Mtime)
		}
		return err
	})
	if err == nil {
		err = t.each(ctx, len(buckets), func(i int) error {
			data, stat, err := t.conn.Get(t.bucket(buckets[i]))
			if err == nil {
				rows[i] = lockqueue.Row{Bucket: buckets[i], Version: int64(stat.Version), Data: data}
			}
			return err
		})
	}
	if errors.Is(err, zk.ErrNoServer) || errors.Is(err, zk.ErrNoAuth) {
		err = storekit.Unavailable(err.Error(), err)
	}
	if err != nil {
		return nil, time.Time{}, err
	}
	return rows, now, nil
}

// SwapBuckets writes each bucket by itself. In a multi operation, one version conflict would undo all the writes.
func (t *tree) SwapBuckets(ctx context.Context, rows []lockqueue.Row) (bool, error) {
	var lost atomic.Bool
	err := t.each(ctx, len(rows), func(i int) error {
		_, err := t.conn.Set(t.bucket(rows[i].Bucket), rows[i].Data, int32(rows[i].Version))
		if errors.Is(err, zk.ErrBadVersion) {
			lost.Store(true)
			return nil
		}
		return err
	})
	return !lost.Load(), err
}

func (t *tree) Publish(ctx context.Context, messages []byte) {
	_ = t.each(ctx, 1, func(int) error { // waiters also poll
		_, err := t.conn.Set(t.notifications(), messages, -1)
		return err
	})
}

// Listen watches the node for notifications. It can miss one that is quickly overwritten, which is harmless: waiters also poll.
func (t *tree) Listen(ctx context.Context, notify func(lock.ID, lock.Owner)) {
	for {
		var changed <-chan zk.Event
		err := t.each(ctx, 1, func(int) error {
			messages, _, watch, err := t.conn.GetW(t.notifications())
			lockqueue.NotifyAll(messages, notify)
			changed = watch
			return err
		})
		if cmp.Or(err, ctx.Err()) != nil {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
