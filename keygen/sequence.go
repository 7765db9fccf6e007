package keygen

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

// SequenceOptions configure a [Sequence]. They need a Prefix, and a Start or a StateFile. A sequence
// that began anew after a restart would repeat its keys, and get the replays of its earlier operations.
type SequenceOptions struct {
	// Prefix comes before the number, such as "till-7-". No other sequence may use it.
	Prefix string
	// Start is the first number. Unless there is a StateFile, it must be above all numbers that were ever used.
	Start uint64
	// StateFile holds the first number that nobody has taken. Processes on one host can share it.
	StateFile string
	// Reserve is how many numbers are taken from the file with one synced write.
	// Those that are unused at a restart are skipped. Default: 1,000.
	Reserve uint64
}

// Sequence makes keys of a prefix and a rising number. Anyone can guess them, so use
// them only where the server keeps callers apart by scope. It is safe for concurrent use.
type Sequence struct {
	options SequenceOptions

	mu        sync.Mutex
	next, end uint64
}

// NewSequence takes its first numbers from the state file, which it creates if need be.
func NewSequence(options SequenceOptions) (*Sequence, error) {
	if err := checkText("prefix", options.Prefix); err != nil {
		return nil, err
	}
	if last := options.Prefix[len(options.Prefix)-1]; '0' <= last && last <= '9' {
		return nil, fmt.Errorf("keygen: the prefix %q ends in a digit, so its keys could be those of another prefix: end it with a dash", options.Prefix)
	}
	s := &Sequence{options: options, next: options.Start, end: math.MaxUint64}
	if options.StateFile == "" && options.Start == 0 {
		return nil, errors.New("keygen: a sequence needs a positive start value or a state file, or it would repeat its keys after a restart")
	} else if options.StateFile != "" {
		if err := s.reserve(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

var errUsedUp = errors.New("the sequence has no numbers left")

// Next returns the next key. It fails if the state file cannot be written.
func (s *Sequence) Next() (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == math.MaxUint64 {
		return "", fmt.Errorf("keygen: %w", errUsedUp)
	}
	if s.next == s.end {
		if err := s.reserve(); err != nil {
			return "", err
		}
	}
	s.next++
	return s.options.Prefix + strconv.FormatUint(s.next-1, 10), nil
}

func (s *Sequence) reserve() error {
	count := cmp.Or(s.options.Reserve, 1000)
	first, err := takeNumbers(s.options.StateFile, s.next, count)
	if err != nil {
		return fmt.Errorf("keygen: %w", &fs.PathError{Op: "take numbers from", Path: s.options.StateFile, Err: err})
	}
	s.next, s.end = first, first+count
	return nil
}

// takeNumbers reserves count numbers in the state file, and returns the first. It syncs the file before any of the numbers can be used.
func takeNumbers(path string, least, count uint64) (first uint64, err error) {
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return 0, err
	}
	defer lock.Close()
	_, missing := os.Stat(path)
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, 1<<10))
	if err != nil {
		return 0, err
	}
	text := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	first, err = strconv.ParseUint(cmp.Or(text, "0"), 10, 64)
	if err != nil || text == "" && missing == nil && least == 0 {
		return 0, errors.New("it must hold one number, above all that have been used, and nothing else")
	}
	first = max(first, least, 1)
	if count > math.MaxUint64-first {
		return 0, errUsedUp
	}
	// A single write within one sector replaces the whole content, so that a crash cannot leave a smaller number.
	if _, err := file.WriteAt(fmt.Appendf(nil, "%-*d\n", max(20, len(content)-1), first+count), 0); err != nil {
		return 0, err
	}
	if text == "" {
		syncDirectory(filepath.Dir(path))
	}
	return first, file.Sync()
}

// syncDirectory makes a new file's name survive a crash, on the systems that can.
func syncDirectory(path string) {
	if directory, err := os.Open(path); err == nil {
		defer directory.Close()
		_ = directory.Sync() // Windows cannot, and has no need
	}
}
