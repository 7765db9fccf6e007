package idemsql

import (
	"cmp"
	"context"

	"github.com/idem/idem"
)

// Do runs work exactly once for the call's key: its writes through tx and its result commit together. A repeat gets
// that result, as it does from [idem.Do]. If the first call has not committed yet, the repeat waits for it.
//
// Do joins the transaction that ctx has, from [DB.Join] or from outer work. Otherwise it opens one, and runs work
// again after a deadlock, a serialization failure or a commit that was lost. So work should do nothing but use tx.
// It must not commit tx or roll it back. If work returns an error, its writes are undone.
func Do[Tx, T any](ctx context.Context, db *DB[Tx], call idem.Call, work func(context.Context, Tx) (T, error)) (T, error) {
	if cmp.Or(call.Policy.OnFailure, db.engine.Policy().OnFailure) == idem.Rerun {
		return idem.Do(ctx, db.engine, call, withTx(db, work))
	}
	// Under Hold an error is stored, but the writes before it must be undone. So the work runs behind a savepoint.
	return idem.Do(ctx, db.engine, call, func(ctx context.Context) (value T, err error) {
		err = db.Transact(ctx, func(ctx context.Context, tx Tx) (err error) {
			value, err = work(ctx, tx)
			return err
		})
		return value, err
	})
}

// Step is [idem.Step] for a part of guarded work that writes to the database. Its writes and its result
// commit together, so it takes effect exactly once however often the work around it runs.
func Step[Tx, T any](ctx context.Context, db *DB[Tx], name string, work func(context.Context, Tx) (T, error)) (T, error) {
	return idem.StepOn(ctx, db.engine, name, withTx(db, work))
}

func withTx[Tx, T any](db *DB[Tx], work func(context.Context, Tx) (T, error)) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) {
		s := db.scopeOf(ctx)
		value, err := work(ctx, db.driver.WithContext(ctx, s.tx))
		s.note(err)
		return value, err
	}
}
