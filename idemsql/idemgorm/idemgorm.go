// Package idemgorm connects package idemsql to GORM, so that work gets its transaction as a [*gorm.DB].
package idemgorm

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/idemsql/sqldriver"
)

// New is [idemsql.New] on the pool behind db. The [*gorm.DB] that work gets already has the work's context.
func New(ctx context.Context, db *gorm.DB, options idemsql.Options) (*idemsql.DB[*gorm.DB], error) {
	pool, err := db.DB()
	if err != nil {
		return nil, fmt.Errorf("idemgorm: %w", err)
	}
	wrap := func(tx *sql.Tx) *gorm.DB {
		// Giving a context makes GORM copy the session's Statement, so that setting ConnPool does not change db. GORM's Begin does the same.
		session := db.Session(&gorm.Session{NewDB: true, Context: context.Background()})
		session.Statement.ConnPool = tx
		return session
	}
	return idemsql.NewOnDriver(ctx, driver{sqldriver.NewStandard(pool, wrap, unwrap)}, options)
}

type driver struct{ *sqldriver.Standard[*gorm.DB] }

func (driver) WithContext(ctx context.Context, tx *gorm.DB) *gorm.DB { return tx.WithContext(ctx) }

func unwrap(tx *gorm.DB) (sqldriver.Transaction, error) {
	if tx != nil {
		if inner, begun := tx.Statement.ConnPool.(sqldriver.Transaction); begun {
			return inner, nil
		}
	}
	return nil, errors.New("the *gorm.DB is not a transaction: pass the one that Begin or Transaction gave")
}
