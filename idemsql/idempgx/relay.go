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
	// maxAway sends a connection back to the pool, which has other users and limits on age.
	maxAway      = 50 * time.Millisecond
	rollbackTime = 4 * time.Second
)

// relay saves a round trip while there are more transactions than connections:
// one that commits begins the next that waits, in the same message. Both must be claims, which wait for no
// other work, and whose callers can safely ask again if the answer is lost.
type relay struct {
	pool    *pgxpool.Pool
	seats   chan struct{} // one for each connection that is held or asked for
	waiting chan *conn    // nil if every transaction must pass the pool's hooks
	asking  atomic.Int32  // the seats that wait for the pool, which are not to be overtaken
}

func newRelay(pool *pgxpool.Pool) *relay {
	config := pool.Config()
	r := &relay{pool: pool, seats: make(chan struct{}, config.MaxConns)}
	// Hooks may make a connection one tenant's.
	if config.PrepareConn == nil && config.BeforeAcquire == nil && config.AfterRelease == nil { //nolint:staticcheck // users still set BeforeAcquire
		r.waiting = make(chan *conn)
	}
	return r
}

func (r *relay) Connect(ctx context.Context, options sqldriver.Begin) (sqldriver.Conn[pgx.Tx], error) {
	c := &conn{relay: r, options: options}
	select {
	case r.seats <- struct{}{}:
		return r.acquire(ctx, c)
	default:
	}
	var waiting chan *conn
	if c.relayed = make(chan bool, 1); options.Claims {
		waiting = r.waiting
	}
	for {
		select {
		case r.seats <- struct{}{}:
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
	if c.pooled, err = r.pool.Acquire(ctx); err != nil {
		r.leave()
		return nil, err
	}
	c.on, c.leftPool = c.pooled.Conn(), time.Now()
	return c, nil
}

func (r *relay) leave() { <-r.seats }

// successor returns the transaction to begin after c, if any. It must be told what became of that.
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

// decline rolls back what is being begun for a caller who has left.
func (c *conn) decline() {
	if <-c.relayed {
		ctx, cancel := context.WithTimeout(context.Background(), rollbackTime)
		defer cancel()
		c.Close(ctx, false)
	}
}
