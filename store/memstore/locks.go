package memstore

import (
	"context"

	"github.com/idem/idem/lock"
)

// ChangeLock implements [lock.Backend].
func (s *Store) ChangeLock(ctx context.Context, change lock.Change) (lock.Outcome, error) {
	return s.locks.ChangeLock(ctx, change)
}

// WatchLock implements [lock.Backend].
func (s *Store) WatchLock(id lock.ID, wake func(lock.Owner)) (stop func()) {
	return s.locks.WatchLock(id, wake)
}
