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

	"github.com/idem/idem/internal/sqlstore"
)

var (
	errNoConnection = errors.New("no connection")
	errTooLarge     = errors.New("it is over the server's max_allowed_packet")
)

// db runs statements on connections that it borrows.
type db struct {
	borrow    func(context.Context) (*sql.Conn, error)
	giveBack  func(conn *sql.Conn, failed bool)
	maxPacket int
}

func pooled(pool *sql.DB, maxPacket int) *db {
	return &db{borrow: pool.Conn, giveBack: func(conn *sql.Conn, _ bool) { _ = conn.Close() }, maxPacket: maxPacket}
}

// reserved keeps one of the pool's connections to itself. release gives it up.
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
			if conn, err = pool.Conn(ctx); err != nil {
				slot <- nil
			}
		}
		return conn, err
	}
	return &db{borrow, giveBack, maxPacket}, func() { giveBack(<-slot, true) }
}

func (d *db) Exec(ctx context.Context, statement sqlstore.Statement) (changed int64, err error) {
	err = d.use(ctx, statement, func(conn *sql.Conn, text string, args []any) error {
		result, err := conn.ExecContext(ctx, text, args...)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

func (d *db) Query(ctx context.Context, statement sqlstore.Statement, each func(scan func(...any) error) error) error {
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

func (d *db) use(ctx context.Context, statement sqlstore.Statement, run func(*sql.Conn, string, []any) error) error {
	text, args, size := inline(statement)
	if size > d.maxPacket-4<<10 { // the server would hang up
		return fmt.Errorf("%w of %d bytes", errTooLarge, d.maxPacket)
	}
	conn, err := d.borrow(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", errNoConnection, err)
	}
	if err = run(conn, text, args); isReadOnly(err) { // after a failover, a new connection finds the new primary
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	d.giveBack(conn, err != nil && (number(err) == 0 || isReadOnly(err)))
	return err
}

// maxInline is the largest value that is worth doubling in size to save a round trip.
const maxInline = 32 << 10

// inline writes the values into the statement, which spares preparing one for
// each size of batch. They are numbers and hexadecimal, so no character set or
// SQL mode can read them as anything else. A large value is bound, in base64: the
// driver sends bytes as text, which a server may convert. It returns the size to be sent.
func inline(statement sqlstore.Statement) (_ string, bound []any, size int) {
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
	return string(append(text, rest...)), bound, size + len(text)
}
