// Package idemgorm is package idemsql for GORM.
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

// New is [idemsql.New] for work that takes a [*gorm.DB]. That has the work's context already.
func New(ctx context.Context, db *gorm.DB, options idemsql.Options) (*idemsql.DB[*gorm.DB], error) {
	pool, err := db.DB()
	if err != nil {
		return nil, fmt.Errorf("idemgorm: %w", err)
	}
	wrap := func(tx *sql.Tx) *gorm.DB {
		// A context makes the session a statement of its own, as in GORM's Begin.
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
