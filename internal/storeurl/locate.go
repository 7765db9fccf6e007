package storeurl

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// User describes a gateway or a command that opens a SQLite store by a relative path.
//
// Such a path names a different file in each working directory, and a new, empty file would let every key run again.
// So each user keeps a note: a small file that holds the absolute path of the store that it opened last.
type User struct {
	// Notes is the directory of the notes.
	Notes string
	// Name is the same for all users that need the same records, such as the gateways of one API.
	Name string
	// Instance tells users with the same Name apart, because each of them may have a file of its own.
	Instance string
	// Beside is the directory of the settings file that names the store, if one does.
	Beside string
	// OnlyLocks says that the file holds only locks. If such a file is gone, a new one can safely take its place.
	OnlyLocks bool
}

// Locate returns the URL of the SQLite file that the user has used before, whatever the working directory is now.
// It returns an error if it cannot tell which file is right. A URL without a relative path is returned as it is.
// Locate writes nothing: the note is written when the store is opened.
func (u URL) Locate(user User) (URL, error) {
	if u.relative == "" {
		return u, nil
	}
	search := search{User: user, relative: u.relative, here: realPath(u.file)}
	file, err := search.choose()
	if err != nil {
		return u, err
	}
	located := sqliteAt(file)
	if file != search.here {
		located.Notice = fmt.Sprintf("the store is %s, where the earlier records are, and not %s in the working directory", file, search.here)
	}
	located.Open = func(ctx context.Context, log *slog.Logger) (Store, error) { return search.open(ctx, log, file) }
	return located, nil
}

// search finds the file that a relative path stands for.
type search struct {
	User
	relative string
	here     string // the file that the relative path names in the working directory
}

// notes returns the paths of the instance's own note, and of the one that all instances write.
func (s *search) notes() (own, shared string) {
	path := func(parts ...string) string {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
		return filepath.Join(s.Notes, fmt.Sprintf("%x", sum[:12]))
	}
	return path(s.Name, s.relative, s.Instance), path(s.Name, s.relative)
}

// choose returns the file to open. docs/storage.md lists the cases.
func (s *search) choose() (string, error) {
	ownNote, sharedNote := s.notes()
	last := readNote(ownNote)
	switch {
	case last == "":
	case last == s.here || isSameFile(last, s.here):
		return s.here, nil
	case exists(last) && (exists(s.here) || s.OnlyLocks):
		return "", fmt.Errorf("sqlite:%s was %s before, and is %s in this working directory. One file would not know what the other holds: "+
			"name the right one by its absolute path, as in --store sqlite:%[2]s", s.relative, last, s.here)
	case exists(last):
		return last, nil
	case !exists(s.here) && !s.OnlyLocks:
		return "", fmt.Errorf("the store was %s, which is gone, and a new one at %s would let every earlier request run again. "+
			"If you have moved it, start in its new directory or name it with --store sqlite:/ABSOLUTE/PATH. To start with an empty store, delete the note %s",
			last, s.here, ownNote)
	}
	if exists(s.here) || s.OnlyLocks {
		return s.here, nil
	}
	if file := readNote(sharedNote); exists(file) {
		return file, nil
	}
	if file := filepath.Join(s.Beside, s.relative); s.Beside != "" && exists(file) {
		return realPath(file), nil
	}
	return s.here, nil
}

// open opens the file and writes the notes. It locks the notes meanwhile, because
// otherwise two gateways that start for the first time in two directories would each create a file.
func (s *search) open(ctx context.Context, log *slog.Logger, file string) (Store, error) {
	unlock, err := s.lockNotes(ctx)
	switch {
	case err != nil && exists(file):
		// No note can be written. Opening is still safe: a start in another directory
		// cannot write notes either, and so refuses to create a second file.
		return sqliteAt(file).Open(ctx, log)
	case err != nil:
		return nil, s.errNoNote(file, err)
	}
	defer unlock()
	if err := s.confirm(file); err != nil {
		return nil, err
	}
	isNew := !exists(file)
	store, err := sqliteAt(file).Open(ctx, log)
	if err != nil {
		return nil, err
	}
	if err := s.note(file); err != nil {
		err = fmt.Errorf("cannot note where the store is (%w): name it by its absolute path, as in --store sqlite:%s", err, file)
		return nil, errors.Join(err, store.Close())
	}
	if isNew {
		log.Info("created a new, empty store", "path", file)
	}
	return store, nil
}

// confirm chooses the file again, now that the notes are locked, and fails if the choice has changed.
func (s *search) confirm(file string) error {
	chosen, err := s.choose()
	if err == nil && chosen != file {
		return fmt.Errorf("another process has just created the store %s, so %s is not created: start again", chosen, file)
	}
	return err
}

func (s *search) errNoNote(file string, cause error) error {
	return fmt.Errorf("there is no store at %s, and idem cannot tell whether it had one in another directory, since it cannot keep a note of that (%w). "+
		"Name the store by its absolute path, as in --store sqlite:%[1]s, or set XDG_STATE_HOME to a directory that it may write to", file, cause)
}

func (s *search) lockNotes(ctx context.Context) (unlock func(), _ error) {
	if s.Notes == "" {
		return nil, errors.New("there is no home directory")
	}
	if err := os.MkdirAll(s.Notes, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(s.Notes, "lock"), flock.SetFlag(os.O_CREATE|os.O_RDWR))
	_, err := lock.TryLockContext(ctx, 10*time.Millisecond)
	return func() { _ = lock.Unlock() }, err // the lock ends with the process at the latest
}

func (s *search) note(file string) error {
	own, shared := s.notes()
	if s.OnlyLocks {
		return writeNote(own, file)
	}
	return errors.Join(writeNote(own, file), writeNote(shared, file))
}

// readNote returns the path in a note, or "" if the note is absent or cannot be read.
// A read error is not reported here, because writing that note will fail too and report it.
func readNote(note string) (file string) {
	if !filepath.IsAbs(note) { // there is no directory for notes
		return ""
	}
	text, _ := os.ReadFile(note)
	return string(text)
}

// writeNote replaces the note atomically. It syncs the note, because the note must last as long as the records do.
func writeNote(note, file string) error {
	if readNote(note) == file {
		return nil
	}
	draft, err := os.Create(note + ".new")
	if err != nil {
		return err
	}
	_, err = draft.WriteString(file)
	err = errors.Join(err, draft.Sync(), draft.Close())
	if err != nil {
		return err
	}
	return os.Rename(draft.Name(), note)
}

// exists reports whether a file exists. A file that cannot be examined counts as existing, so that opening it reports the cause.
func exists(file string) bool {
	_, err := os.Stat(file)
	return !errors.Is(err, fs.ErrNotExist)
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// realPath resolves the symbolic links in a file's directory. A note must not hold
// a link such as "current", which points to another directory after each release.
func realPath(file string) string {
	dir, err := filepath.EvalSymlinks(filepath.Dir(file))
	if err != nil {
		return file // opening the file will report the error
	}
	return filepath.Join(dir, filepath.Base(file))
}
