//go:build unix

package idemgorm_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/idemsql/idemgorm"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

type Order struct {
	ID    uint
	Lines []Line
}

type Line struct {
	ID, OrderID uint
	SKU         string
}

func TestGORMsModelsAndNestedTransactionsCommitWithTheRecord(t *testing.T) {
	server, err := testserver.Postgres()
	testserver.Need(t, err)
	defer server.Stop()
	for _, prepare := range []bool{false, true} {
		orm := testkit.Must(gorm.Open(postgres.Open(testserver.PostgresURL(server.Address, "postgres")), &gorm.Config{Logger: logger.Discard, PrepareStmt: prepare}))
		testkit.Check(errors.Join(orm.Migrator().DropTable(&Line{}, &Order{}), orm.AutoMigrate(&Order{}, &Line{})))
		db, call := testkit.Must(idemgorm.New(t.Context(), orm, idemsql.Options{})), idem.Call{Op: "order", Key: fmt.Sprint(prepare)}
		place := func(ctx context.Context, failure error) (Order, error) {
			return idemsql.Do(ctx, db, call, func(ctx context.Context, tx *gorm.DB) (Order, error) {
				order := Order{Lines: []Line{{SKU: "tea"}, {SKU: "pot"}}}
				undone := tx.Transaction(func(tx *gorm.DB) error { return errors.Join(os.ErrInvalid, tx.Create(&Order{}).Error) })
				if !errors.Is(undone, os.ErrInvalid) || tx.Statement.Context != ctx {
					t.Errorf("the nested transaction gave %v, or the context is not the work's", undone)
				}
				return order, errors.Join(tx.Create(&order).Error, failure)
			})
		}
		_, failed := place(t.Context(), os.ErrClosed)
		_, notBegun := place(db.Join(t.Context(), orm), nil)
		var first Order
		testkit.Check(orm.Transaction(func(tx *gorm.DB) (err error) {
			first, err = place(db.Join(t.Context(), tx), nil)
			return err
		}))
		var stored []Order
		testkit.Check(orm.Preload("Lines").Find(&stored).Error)
		if again := testkit.Must(place(t.Context(), nil)); failed == nil || notBegun == nil || again.ID != first.ID || len(stored) != 1 || len(stored[0].Lines) != 2 {
			t.Errorf("got %v and %v, then %+v and %+v, and the table has %+v", failed, notBegun, first, again, stored)
		}
		testkit.Check(errors.Join(db.Shutdown(t.Context()), testkit.Must(orm.DB()).Close()))
	}
}
