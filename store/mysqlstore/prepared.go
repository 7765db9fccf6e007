package mysqlstore

import (
	"context"
	"database/sql"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/idem/idem/internal/sqlstore"
)

// preparing spares the server parsing the usual statements. A prepared statement
// picks its own connection, so its errors say less about what was sent. So the
// plain way is taken while the pool is busy, and after an error until it succeeds.
type preparing struct {
	*db
	pool       *sql.DB
	statements sync.Map // from SQL to *sql.Stmt
	healthy    atomic.Bool
}

func (p *preparing) Exec(ctx context.Context, statement sqlstore.Statement) (changed int64, err error) {
	if prepared := p.prepared(ctx, statement); prepared == nil {
		changed, err = p.db.Exec(ctx, statement)
	} else if result, failure := prepared.ExecContext(ctx, statement.Args...); failure == nil {
		changed, err = result.RowsAffected()
	} else if err = failure; isReadOnly(err) || number(err) == tooManyPrepared { // nothing was written
		changed, err = p.db.Exec(ctx, statement)
	}
	p.healthy.Store(err == nil || (dialect{}).Judge(err).Duplicate)
	return changed, err
}

// prepared returns nil for a statement that goes the plain way.
func (p *preparing) prepared(ctx context.Context, statement sqlstore.Statement) *sql.Stmt {
	if !statement.Usual || !p.healthy.Load() || p.pool.Stats().Idle == 0 || slices.ContainsFunc(statement.Args, isLarge) {
		return nil
	}
	known, found := p.statements.Load(statement.SQL)
	if !found {
		prepared, err := p.pool.PrepareContext(ctx, statement.SQL) //nolint:sqlclosecheck // kept until close
		if err != nil {
			return nil
		}
		if known, found = p.statements.LoadOrStore(statement.SQL, prepared); found {
			_ = prepared.Close() // it was never used
		}
	}
	prepared, _ := known.(*sql.Stmt)
	return prepared
}

func isLarge(arg any) bool {
	blob, _ := arg.([]byte)
	return len(blob) > maxInline
}

func (p *preparing) close() {
	for _, known := range p.statements.Range {
		prepared, _ := known.(*sql.Stmt)
		_ = prepared.Close() // the server drops it with its connection anyway
	}
}
