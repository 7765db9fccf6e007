package sqlitestore

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"strconv"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/sqlkit"
	"github.com/idem/idem/store/storekit"
)

// Times are Unix milliseconds. All processes that share a file share a host, and so a clock.

const columns = `seq, id, state, owner, claimed_at, lease_until, expires_at, checksum, meta`

// row is a record with its place in the table. An expired record keeps its place but reads as absent.
type row struct {
	seq int64
	idem.Record
	checksum uint32
	deferred int64 // the size of a result that was not read
}

func prefix(id idem.ID) int64 { return int64(binary.BigEndian.Uint64(id[:])) >> 16 }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers what SQLite does not check and a replay would hand out.
func checksum(id idem.ID, meta, result []byte) uint32 {
	return crc32.Update(crc32.Update(crc32.Checksum(id[:], castagnoli), castagnoli, meta), castagnoli, result)
}

func scan(stmt *sqlite3.Stmt, now int64) (r row) {
	r.seq = stmt.ColumnInt64(0)
	copy(r.ID[:], stmt.ColumnRawBlob(1))
	r.State = idem.State(stmt.ColumnInt(2))
	copy(r.Owner[:], stmt.ColumnRawBlob(3))
	r.ClaimedAt = time.UnixMilli(stmt.ColumnInt64(4))
	r.LeaseUntil = time.UnixMilli(stmt.ColumnInt64(5))
	r.ExpiresAt = time.UnixMilli(stmt.ColumnInt64(6))
	r.checksum = uint32(stmt.ColumnInt64(7))
	r.Meta = stmt.ColumnBlob(8, nil)
	r.ReadAt = time.UnixMilli(now)
	return r
}

// anySize is the limit of a read that defers no result.
const anySize = math.MaxInt64

func resultLimit(ctx context.Context) int64 {
	if idem.DefersLargeResults(ctx) {
		return idem.LargeResult
	}
	return anySize
}

// find defers a result that is over limit. SQLite knows a blob's length without reading it.
func (c *conn) find(id idem.ID, now, limit int64) (row, error) {
	found := row{Record: idem.Record{ID: id, ReadAt: time.UnixMilli(now)}}
	const query = `SELECT ` + columns + `, CASE WHEN length(result) <= ? THEN result END, length(result) FROM idem_records WHERE prefix = ?`
	var damage error
	var doubtful bool
	err := c.prepare(query).ints(limit, prefix(id)).each(func(stmt *sqlite3.Stmt) {
		r := scan(stmt, now)
		r.Result = stmt.ColumnBlob(9, nil)
		if size := stmt.ColumnInt64(10); size > limit {
			r.deferred = size
		}
		switch {
		case r.ExpiresAt.UnixMilli() <= now:
			if r.ID == id {
				found.seq = r.seq
			}
		case r.deferred > 0 && r.ID == id && r.State == idem.Done: // it is checked when it is read whole
			found = r
		case r.deferred > 0: // it may be damaged, which only its whole result can show
			doubtful = true
		// Checked before the id is compared, which may be the damaged part.
		case r.checksum != checksum(r.ID, r.Meta, r.Result) || r.State == idem.Absent || r.State > idem.Unknown:
			damage = fmt.Errorf("%w: row %d fails its checksum", sqlite3.CORRUPT, r.seq)
		case r.ID == id:
			found = r
		}
	})
	if err == nil && doubtful {
		return c.find(id, now, anySize)
	}
	if err == nil {
		err = damage
	}
	return found, err
}

func (c *conn) claim(claim *idem.Claim, now, limit int64) (row, error) {
	r, err := c.find(claim.ID, now, limit)
	if err != nil || !storekit.FoundIn(&r.Record).YieldsTo(claim) {
		return r, err
	}
	withdrawn, err := c.hasTombstone(claim.Owner, now)
	if err != nil || withdrawn {
		return r, err
	}
	if r.seq != 0 {
		if err := c.delete(r.seq); err != nil {
			return r, err
		}
	}
	leaseUntil, expiresAt := hold(now, claim.For, claim.Keep)
	err = c.prepare(`INSERT INTO idem_records (prefix, state, claimed_at, lease_until, expires_at, checksum, id, owner, meta)
		VALUES (?, 1, ?, ?, ?, ?, ?, ?, ?)`).
		ints(prefix(claim.ID), now, leaseUntil, expiresAt, int64(checksum(claim.ID, claim.Meta, nil))).
		blobs(claim.ID[:], claim.Owner[:], claim.Meta).exec()
	return row{Record: idem.Record{ID: claim.ID, State: idem.Running, Owner: claim.Owner}}, err
}

func hold(now int64, lease, keep time.Duration) (leaseUntil, expiresAt int64) {
	leaseUntil = now + lease.Milliseconds()
	return leaseUntil, leaseUntil + keep.Milliseconds()
}

func (c *conn) hasTombstone(owner idem.Owner, now int64) (found bool, err error) {
	err = c.prepare(`SELECT 1 FROM idem_barred WHERE expires_at > ? AND owner = ?`).ints(now).blobs(owner[:]).
		each(func(*sqlite3.Stmt) { found = true })
	return found, err
}

func (c *conn) delete(seq int64) error {
	return c.prepare(`DELETE FROM idem_records WHERE seq = ?`).ints(seq).exec()
}

func (c *conn) renew(leases []idem.Lease, now int64) (lost []idem.Lease, err error) {
	for _, lease := range leases {
		leaseUntil, expiresAt := hold(now, lease.For, lease.Keep)
		err := c.prepare(`UPDATE idem_records INDEXED BY idem_records_by_id SET lease_until = ?, expires_at = ?
			WHERE prefix = ? AND state = 1 AND lease_until > ? AND id = ? AND owner = ?`).
			ints(leaseUntil, expiresAt, prefix(lease.ID), now).blobs(lease.ID[:], lease.Owner[:]).exec()
		if err != nil {
			return nil, err
		}
		if c.db.Changes() == 0 {
			lost = append(lost, lease)
		}
	}
	return lost, nil
}

// finish reports whether the record was the owner's to change.
func (c *conn) finish(finish *idem.Finish, now int64) (owned bool, err error) {
	leaseUntil, expiresAt := hold(now, finish.Linger, finish.Keep)
	if storekit.LeavesTombstone(finish) {
		if err := c.prepare(`REPLACE INTO idem_barred (expires_at, owner) VALUES (?, ?)`).ints(expiresAt).blobs(finish.Owner[:]).exec(); err != nil {
			return false, err
		}
	}
	r, err := c.find(finish.ID, now, idem.LargeResult)
	if err != nil {
		return false, err
	}
	if takes, refusal := storekit.FoundIn(&r.Record).Takes(finish); !takes {
		return refusal == nil, nil
	}
	if finish.State == idem.Absent {
		return true, c.delete(r.seq)
	}
	return true, c.prepare(`UPDATE idem_records SET state = ?1, lease_until = ?2, expires_at = ?3, checksum = ?4, result = ?6 WHERE seq = ?5`).
		ints(int64(finish.State), leaseUntil, expiresAt, int64(crc32.Update(r.checksum, castagnoli, finish.Result)), r.seq).
		blobs(finish.Result).exec()
}

func (c *conn) list(unfinished bool, after int64, limit int, now int64) (page idem.Page, err error) {
	sql := `SELECT ` + columns + ` FROM idem_records WHERE seq > ? AND expires_at > ? ORDER BY seq LIMIT ?`
	if unfinished {
		sql = `SELECT ` + columns + ` FROM idem_records INDEXED BY idem_records_unfinished
			WHERE state <> 2 AND seq > ? AND expires_at > ? ORDER BY seq LIMIT ?`
	}
	err = c.prepare(sql).ints(after, now, int64(limit)).each(func(stmt *sqlite3.Stmt) {
		r := scan(stmt, now)
		page.Records = append(page.Records, r.Record)
		if len(page.Records) == limit {
			page.Next = strconv.FormatInt(r.seq, 10)
		}
	})
	return page, err
}

const (
	sweepDone = `DELETE FROM idem_records WHERE seq IN
		(SELECT seq FROM idem_records INDEXED BY idem_records_by_expiry WHERE state = 2 AND expires_at <= ? LIMIT ?)`
	// These two read through their few rows, so they run less often.
	sweepUnfinished = `DELETE FROM idem_records WHERE seq IN
		(SELECT seq FROM idem_records INDEXED BY idem_records_unfinished WHERE state <> 2 AND expires_at <= ? LIMIT ?)`
	sweepTombstones = `DELETE FROM idem_barred WHERE owner IN (SELECT owner FROM idem_barred WHERE expires_at <= ? LIMIT ?)`
)

// sweep reports whether there may be more to delete.
func (c *conn) sweep(sql string, now int64) (more bool, err error) {
	err = c.prepare(sql).ints(now, sqlkit.SweepStep).exec()
	return err == nil && c.db.Changes() == sqlkit.SweepStep, err
}
