package idemsql

import (
	"context"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql/sqldriver"
	"github.com/idem/idem/internal/sqlkit"
)

const sweepInterval = 5 * time.Second

// sweep deletes one batch of expired records, and reports whether there may be more.
func (db *DB[Tx]) sweep(ctx context.Context) (more bool) {
	return sqlkit.Sweep{Query: db.queryPool, NowSQL: db.dialect.now, Expired: db.selectExpired, Delete: db.deleteExpired}.Step(ctx)
}

func (db *DB[Tx]) queryPool(ctx context.Context, statement sqlkit.Statement, each func(scan func(...any) error) error) error {
	return db.driver.Query(ctx, sqldriver.Statement{SQL: statement.SQL, Args: statement.Args}, each)
}

func (db *DB[Tx]) selectExpired(now int64) sqlkit.Statement {
	return db.dialect.kit.Bind(`SELECT id FROM idem_calls WHERE sweep_at <= ? AND expires_at <= ? ORDER BY sweep_at LIMIT ?`, now, now, int64(sqlkit.SweepStep))
}

// deleteExpired opens a transaction like any other, so that on SQLite it queues for the right to write.
func (db *DB[Tx]) deleteExpired(ctx context.Context, ids []idem.ID, _ int64) error {
	s, _, err := db.begin(ctx, db.dialect.deleteExpired(ids...), callTime, 0)
	if s != nil {
		defer s.rollback()
	}
	if err != nil {
		return err
	}
	return s.commit(sqldriver.Statement{})
}
