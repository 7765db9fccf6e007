package sqlitestore

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/ncruces/go-sqlite3"
)

// busyTime is how long another process may hold the write lock before calls fail.
const busyTime = 1500 * time.Millisecond

// conn is one connection with its prepared statements. One goroutine uses it at a time.
type conn struct {
	db         *sqlite3.Conn
	statements map[string]*sqlite3.Stmt
	busyTime   time.Duration
}

func connect(path string) (*conn, error) {
	db, err := sqlite3.OpenFlags(path, sqlite3.OPEN_READWRITE)
	if err != nil {
		return nil, err
	}
	c := &conn{db: db, statements: map[string]*sqlite3.Stmt{}, busyTime: busyTime}
	// A busy process frees the write lock only for moments, so this one asks for it often, and at random times.
	var since time.Time
	err = db.BusyHandler(func(_ context.Context, count int) bool {
		if count == 0 {
			since = time.Now()
		}
		time.Sleep(rand.N(500 * time.Microsecond))
		return time.Since(since) < c.busyTime
	})
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *conn) close() error {
	for _, stmt := range c.statements {
		_ = stmt.Close() // only repeats the statement's last error
	}
	return c.db.Close()
}

// statement is a prepared statement being given its values, in order.
type statement struct {
	stmt  *sqlite3.Stmt
	bound int
	err   error
}

func (c *conn) prepare(sql string) statement {
	stmt := c.statements[sql]
	if stmt == nil {
		var err error
		stmt, _, err = c.db.PrepareFlags(sql, sqlite3.PREPARE_PERSISTENT)
		if err != nil {
			return statement{err: err}
		}
		c.statements[sql] = stmt
	}
	return statement{stmt: stmt}
}

func (s statement) ints(values ...int64) statement {
	for _, value := range values {
		s.bound++
		if s.err == nil {
			s.err = s.stmt.BindInt64(s.bound, value)
		}
	}
	return s
}

func (s statement) blobs(values ...[]byte) statement {
	for _, value := range values {
		if value == nil {
			value = []byte{} // nil would be NULL
		}
		s.bound++
		if s.err == nil {
			s.err = s.stmt.BindBlob(s.bound, value)
		}
	}
	return s
}

func (s statement) exec() error {
	if s.err != nil {
		return s.err
	}
	return s.stmt.Exec()
}

func (s statement) each(read func(row *sqlite3.Stmt)) error {
	if s.err != nil {
		return s.err
	}
	for s.stmt.Step() {
		read(s.stmt)
	}
	err := s.stmt.Err()
	_ = s.stmt.Reset() // only repeats err
	return err
}

// queryOnce is for statements that are not worth keeping.
func (c *conn) queryOnce(sql string, read func(row *sqlite3.Stmt)) error {
	stmt, _, err := c.db.Prepare(sql)
	if err != nil {
		return err
	}
	return errors.Join(statement{stmt: stmt}.each(read), stmt.Close())
}

func (c *conn) queryInt(sql string) (n int, err error) {
	err = c.queryOnce(sql, func(row *sqlite3.Stmt) { n = row.ColumnInt(0) })
	return n, err
}

// transaction runs body in a transaction. It takes the write lock first, because turning a read
// into a write can fail at once, without the busy handler being asked.
func (c *conn) transaction(body func() error) error {
	err := c.prepare(`BEGIN IMMEDIATE`).exec()
	if err == nil {
		err = body()
	}
	if err == nil {
		err = c.prepare(`COMMIT`).exec()
	}
	if err != nil && !c.db.GetAutocommit() {
		err = errors.Join(err, c.db.Exec(`ROLLBACK`))
	}
	return err
}
