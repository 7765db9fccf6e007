package mysqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/idem/idem/internal/sqlkit"
)

// db is a [sqlkit.DB] that borrows a connection for each statement.
type db struct {
	borrow    func(context.Context) (*sql.Conn, error)
	giveBack  func(conn *sql.Conn, failed bool)
	maxPacket int
}

func pooled(pool *sql.DB, maxPacket int) *db {
	return &db{borrow: pool.Conn, giveBack: func(conn *sql.Conn, _ bool) { _ = conn.Close() }, maxPacket: maxPacket}
}

// reserved returns a db that keeps one of the pool's connections to itself, and replaces it after a failure.
// release gives the connection back to the pool.
func reserved(pool *sql.DB, maxPacket int) (_ *db, release func()) {
	slot := make(chan *sql.Conn, 1)
	slot <- nil
	giveBack := func(conn *sql.Conn, failed bool) {
		if failed && conn != nil {
			_ = conn.Close() // it may be closed already
			conn = nil
		}
		slot <- conn
	}
	borrow := func(ctx context.Context) (conn *sql.Conn, err error) {
		select {
		case conn = <-slot:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if conn == nil {
			conn, err = pool.Conn(ctx)
		}
		if err != nil {
			slot <- nil
		}
		return conn, err
	}
	return &db{borrow, giveBack, maxPacket}, func() { giveBack(<-slot, true) }
}

func (d *db) Exec(ctx context.Context, statement sqlkit.Statement) (changed int64, err error) {
	err = d.use(ctx, statement, func(conn *sql.Conn, text string, args []any) error {
		result, err := conn.ExecContext(ctx, text, args...)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

func (d *db) Query(ctx context.Context, statement sqlkit.Statement, each func(scan func(...any) error) error) error {
	return d.use(ctx, statement, func(conn *sql.Conn, text string, args []any) error {
		rows, err := conn.QueryContext(ctx, text, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for err == nil && rows.Next() {
			err = each(rows.Scan)
		}
		return errors.Join(err, rows.Err())
	})
}

func (d *db) use(ctx context.Context, statement sqlkit.Statement, run func(*sql.Conn, string, []any) error) error {
	text, args, size := inline(statement)
	if size > d.maxPacket-4<<10 { // the server would hang up
		return fmt.Errorf("%w of %d bytes", sqlkit.ErrOverPacket, d.maxPacket)
	}
	conn, err := d.borrow(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", sqlkit.ErrNoConnection, err)
	}
	err = run(conn, text, args)
	readOnly := kindOf(err) == sqlkit.ReadOnly
	if readOnly { // after a failover, a new connection finds the new primary
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	d.giveBack(conn, readOnly || err != nil && code(err) == "")
	return err
}

// maxInline is the largest value that is worth doubling in size to save a round trip.
const maxInline = 32 << 10

// inline writes the values into the statement's text, so that no statement has to be prepared for each size of batch.
// The values become numbers and hexadecimal, which no character set or SQL mode can read as anything else.
//
// A large value is bound instead. It goes in base64, because the driver sends bytes as text, which a server may
// convert. size is how many bytes will be sent.
func inline(statement sqlkit.Statement) (_ string, bound []any, size int) {
	room := len(statement.SQL)
	for _, arg := range statement.Args {
		blob, _ := arg.([]byte)
		room += 2*min(len(blob), maxInline) + 16
	}
	text, rest := make([]byte, 0, room), statement.SQL
	for _, arg := range statement.Args {
		before, after, _ := strings.Cut(rest, "?")
		text, rest = append(text, before...), after
		if n, isNumber := arg.(int64); isNumber {
			text = strconv.AppendInt(text, n, 10)
		} else if blob, _ := arg.([]byte); len(blob) <= maxInline {
			text = append(hex.AppendEncode(append(text, "x'"...), blob), '\'')
		} else {
			encoded := base64.StdEncoding.AppendEncode(nil, blob)
			text, bound, size = append(text, "FROM_BASE64(?)"...), append(bound, encoded), size+len(encoded)
		}
	}
	text = append(text, rest...)
	return string(text), bound, size + len(text)
}

// session runs the SQL of a migration. It sends a statement again if that loses to the same statement of another instance.
func session(ctx context.Context, pool *sql.DB) sqlkit.Session {
	return sqlkit.Session{
		Exec: func(statement string) error {
			for {
				_, err := pool.ExecContext(ctx, statement)
				if err == nil || !mySQL.Judge(err).Retry {
					return err
				}
			}
		},
		Number: func(query string) (n int, err error) {
			err = pool.QueryRowContext(ctx, query).Scan(&n)
			return n, err
		},
	}
}

// transact opens no transaction, because MySQL commits each definition by itself.
func transact(ctx context.Context, pool *sql.DB) sqlkit.Transact {
	return func(body func(sqlkit.Session) error) error { return body(session(ctx, pool)) }
}
