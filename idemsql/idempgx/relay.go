package idempgx

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem/idemsql/sqldriver"
)

const (
	// maxAway is how long a connection may be passed from one transaction to the next. It then goes
	// back to the pool, which has other users, and limits on a connection's age.
	maxAway      = 50 * time.Millisecond
	rollbackTime = 4 * time.Second
)

// relay saves a round trip while there are more transactions than connections. A transaction that commits
// begins the next waiting one in the same message, and passes its connection on. Both must start with a claim:
// a claim waits for no other work, and its caller can safely ask again if the answer is lost.
type relay struct {
	pool    *pgxpool.Pool
	slots   chan struct{} // one for each connection that is held or asked for
	waiting chan *conn    // nil if every transaction must pass the pool's hooks
	asking  atomic.Int32  // how many callers wait in the pool itself; the relay does not overtake them
}

func newRelay(pool *pgxpool.Pool) *relay {
	config := pool.Config()
	r := &relay{pool: pool, slots: make(chan struct{}, config.MaxConns)}
	// A hook may prepare a connection for one tenant, so such a connection must not be passed on.
	if config.PrepareConn == nil && config.BeforeAcquire == nil && config.AfterRelease == nil { //nolint:staticcheck // users still set BeforeAcquire
		r.waiting = make(chan *conn)
	}
	return r
}

func (r *relay) Connect(ctx context.Context, options sqldriver.Begin) (sqldriver.Conn[pgx.Tx], error) {
	c := &conn{relay: r, options: options}
	select {
	case r.slots <- struct{}{}:
		return r.acquire(ctx, c)
	default:
	}
	var waiting chan *conn
	c.relayed = make(chan bool, 1)
	if options.Claims {
		waiting = r.waiting
	}
	for {
		select {
		case r.slots <- struct{}{}:
			return r.acquire(ctx, c)
		case waiting <- c:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		select {
		case begun := <-c.relayed:
			if begun {
				return c, nil
			}
			waiting = nil
		case <-ctx.Done():
			go c.decline()
			return nil, ctx.Err()
		}
	}
}

func (r *relay) acquire(ctx context.Context, c *conn) (_ sqldriver.Conn[pgx.Tx], err error) {
	r.asking.Add(1)
	defer r.asking.Add(-1)
	c.pooled, err = r.pool.Acquire(ctx)
	if err != nil {
		r.freeSlot()
		return nil, err
	}
	c.on, c.leftPool = c.pooled.Conn(), time.Now()
	return c, nil
}

func (r *relay) freeSlot() { <-r.slots }

// successor returns the waiting transaction that the commit of c is to begin, or nil.
// The caller must tell it through its channel relayed whether it has begun.
func (r *relay) successor(c *conn) *conn {
	if !c.options.Claims || r.asking.Load() > 0 || time.Since(c.leftPool) > maxAway {
		return nil
	}
	select {
	case next := <-r.waiting:
		return next
	default:
		return nil
	}
}

// decline rolls back a transaction that is being begun for a caller who has stopped waiting.
func (c *conn) decline() {
	begun := <-c.relayed
	if begun {
		ctx, cancel := context.WithTimeout(context.Background(), rollbackTime)
		defer cancel()
		c.Close(ctx, false)
	}
}
