package sqlitestore

import (
	"errors"
	"fmt"

	"github.com/ncruces/go-sqlite3"

	"github.com/idem/idem/store/storekit"
)

// cause describes a failure that certainly changed nothing. It returns nothing for any other
// failure, such as a failed sync, after which the write may still be on the disk.
func cause(err error) string {
	switch {
	case errors.Is(err, sqlite3.FULL):
		return "its disk is full"
	case errors.Is(err, sqlite3.IOERR_WRITE):
		return "its file cannot be written; the disk may be full"
	case errors.Is(err, sqlite3.CORRUPT), errors.Is(err, sqlite3.NOTADB):
		return "its file is damaged, or is not a SQLite database"
	case errors.Is(err, errMoved):
		return "its file was deleted or replaced"
	case errors.Is(err, sqlite3.READONLY):
		return "its file or directory is read-only"
	case errors.Is(err, sqlite3.BUSY):
		return "another program keeps its file locked"
	}
	return ""
}

func (s *Store) fail(err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("sqlite store %s: %w", s.path, err)
	if why := cause(err); why != "" {
		return storekit.Unavailable(why, err)
	}
	return storekit.NotSent(err)
}

func openError(path string, err error) error {
	advice := ""
	if errors.Is(err, sqlite3.CORRUPT) || errors.Is(err, sqlite3.NOTADB) {
		advice = ". Restore it from a backup. Moving it away gives an empty store, in which every earlier key can run again"
	}
	if why := cause(err); why != "" {
		return fmt.Errorf("open sqlite store %s: %s (%w)%s", path, why, err, advice)
	}
	return fmt.Errorf("open sqlite store %s: %w", path, err)
}
