package sqlitestore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
)

// openTime is how long Open waits for other processes that are starting too.
const openTime = 20 * time.Second

// FULL syncs the log at every commit; the usual NORMAL can lose commits with the
// power.
const writerSettings = `
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA checkpoint_fullfsync = ON;
PRAGMA cache_size = -32768;
PRAGMA journal_size_limit = 67108864;
`

func openWriter(ctx context.Context, path string) (_ *conn, err error) {
	if !vfs.SupportsFileLocking || !vfs.SupportsSharedMemory {
		return nil, errors.New("this platform lacks the file locks that SQLite needs")
	}
	// SQLite would discard the log, and with it the latest records.
	if sizeOf(path+"-wal") > 0 && sizeOf(path) == 0 {
		return nil, errors.New("it is empty or missing, but its -wal file holds records: restore it, or delete the -wal file too to start afresh")
	}
	if err := createPrivate(path); err != nil {
		return nil, err
	}
	c, err := connect(path)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = c.close() // the first error is the cause
		}
	}()
	c.busyTime = openTime
	// Nothing is written until the file has been found to be sound and not too new.
	version, err := schema.Version(c.session())
	if err == nil && version > 0 {
		err = c.checkIntegrity(ctx)
	}
	if err != nil {
		return nil, err
	}
	if err := c.useLog(ctx); err != nil {
		return nil, err
	}
	if err := c.db.Exec(writerSettings); err != nil {
		return nil, err
	}
	c.db.WALHook(checkpointer())
	if err := c.migrate(); err != nil {
		return nil, err
	}
	c.busyTime = busyTime
	return c, nil
}

// checkpointer lets the log grow long under load, so that a checkpoint writes a
// busy page only once. With few callers it keeps the log short: overwriting a
// file syncs faster than extending it.
func checkpointer() func(*sqlite3.Conn, string, int) error {
	const maxPages, maxCommits = 8000, 250
	commits := 0
	return func(db *sqlite3.Conn, name string, pages int) error {
		commits++
		if pages >= maxPages || commits >= maxCommits {
			commits = 0
			_, _, _ = db.WALCheckpoint(name, sqlite3.CHECKPOINT_PASSIVE) // the commit stands, and the next checkpoint tries again
		}
		return nil
	}
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

var errMoved = errors.New("the file or its log was deleted or replaced while in use")

// watchFiles returns a check that the database and its log are still where the
// next start will look. Writes to a deleted file succeed, and are lost.
func watchFiles(path string) func() error {
	opened := map[string]os.FileInfo{}
	for _, name := range []string{path, path + "-wal"} {
		if info, err := os.Stat(name); err == nil {
			opened[name] = info
		}
	}
	return func() error {
		for name, then := range opened {
			if now, err := os.Stat(name); err != nil || !os.SameFile(then, now) {
				return errMoved
			}
		}
		return nil
	}
}

// createPrivate makes a new file that only its owner can read, since it will
// hold responses. The driver would make it, and its log, readable by all.
func createPrivate(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the directory %s does not exist", filepath.Dir(path))
	case errors.Is(err, fs.ErrExist):
		return nil
	case err != nil:
		return err
	}
	return file.Close()
}

// protectLog gives the log files the permissions of the database, as SQLite's own code does.
func protectLog(path string) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return
	}
	if info, err := os.Stat(path); err == nil {
		// This fails only for files of another user, whose process has set them.
		_ = os.Chmod(path+"-wal", info.Mode().Perm())
		_ = os.Chmod(path+"-shm", info.Mode().Perm())
	}
}

// useLog turns on the write-ahead log. When processes race to do so, SQLite
// fails at once, without asking the busy handler.
func (c *conn) useLog(ctx context.Context) error {
	for deadline := time.Now().Add(openTime); ; time.Sleep(5 * time.Millisecond) {
		mode := ""
		err := c.queryOnce(`PRAGMA journal_mode = WAL`, func(row *sqlite3.Stmt) { mode = row.ColumnText(0) })
		if err == nil && mode != "wal" {
			return fmt.Errorf("its file system does not allow a write-ahead log (the journal mode is %q): use a local disk", mode)
		}
		if !errors.Is(err, sqlite3.BUSY) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}
